# A home: two cameras, sensors in Home Assistant, and a webhook.
#   export CAMERA_PASSWORD=... MQTT_PASSWORD=... WEBHOOK_SECRET=...
#   vlmstream serve --config configs/home.yaml

mqtt:  # the broker that Home Assistant uses; each camera then appears there as a device
  host: homeassistant.example
  username: vlmstream
  password: ${MQTT_PASSWORD}

webhooks:  # leave this out if nothing else needs the alerts
  - url: https://automation.example/hooks/cameras
    secret: ${WEBHOOK_SECRET}
    health: true  # it is also told when a camera is down

retention_days: 14
timezone: Europe/Berlin  # for `during`

streams:
  door:
    source: rtsp://door.example:554/stream2  # the camera's low-resolution stream is enough
    username: viewer
    password: ${CAMERA_PASSWORD}
    change_gate: true  # a still scene then costs almost nothing
    queries:
      - id: person  # the id names the binary sensor
        kind: yes_no
        prompt: Is there a person in this image?
        max_fps: 1
        alert: {for_s: 1, cooldown_s: 60, describe: true}
      - id: package
        kind: yes_no
        prompt: Is there a package in this image?
        max_fps: 0.1
        crop: {y_min: 0.5}  # the doorstep
        # Try the wording and the threshold on the page. clear_s is long because a passer-by may hide the package.
        alert: {min_probability: 0.7, for_s: 10, clear_s: 60}
  garage:
    source: rtsp://garage.example:554/stream2
    username: viewer
    password: ${CAMERA_PASSWORD}
    change_gate: true
    queries:
      - id: gate  # this gives a sensor with the choice, and a binary sensor for the rule
        kind: choice
        prompt: Is the garage door open or closed?
        choices: [open, closed]
        max_fps: 0.05
        alert: {equals: open, for_s: 600, during: ["22:00-06:00"], modes: [away]}  # at night, or when nobody is home
      - id: cars  # this gives a sensor with the count
        kind: detect
        prompt: car
        max_fps: 0.02

# Counts people and asks about each:  vlmstream watch clip.mp4 --queries configs/tracking.yaml --out tracked.mp4

- id: people
  kind: detect
  prompt: person
  line: [[0.5, 1], [0.5, 0]]  # drawn upwards, so rightwards is `in`
  alert: {crossing: in}

- id: lingering
  kind: detect
  prompt: person
  zone: [[0.3, 0.3], [1, 0.3], [1, 1], [0.3, 1]]
  alert: {dwell_s: 10}  # one alert for each person; `--visits visits.csv` lists how long all stayed

- id: shirt
  kind: choice
  each: people  # the model sees one person at a time
  prompt: What colour is the person's shirt? Answer briefly.
  choices: [red, blue, green, black, white, grey]

- id: doing
  kind: ask
  when: people  # nothing is asked while no one is found
  prompt: What is the person doing?
  max_fps: 0.2

# A small model on every frame, and larger ones when it matters:  vlmstream serve --config configs/models.yaml

models:
  big: {model: HuggingFaceTB/SmolVLM2-500M-Video-Instruct}
  # Frames that this one is asked about leave the service. Add `api_key: ${KEY}` if the server wants one.
  ollama: {url: "http://127.0.0.1:11434/v1", model: "qwen3-vl:8b-instruct", timeout_s: 60}

streams:
  webcam:
    queries:
      - id: person
        kind: yes_no
        prompt: Is there a person in this image?
        alert: {verify: {model: big}, describe_model: ollama}
      - {id: doing, kind: ask, when: person, model: big, max_fps: 0.2, prompt: "What is the person doing?"}

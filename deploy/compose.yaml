# API_KEY=... ADAPTERS=/path/to/adapters docker compose -f deploy/compose.yaml up gpu
# Or `up cpu`. MODEL chooses another model.
name: lorascope

x-server: &server
  command: ["${MODEL:-HuggingFaceTB/SmolVLM-256M-Instruct}", --lora-dir, /adapters]
  environment:
    LORASCOPE_API_KEY: ${API_KEY:?set API_KEY to the key that clients must send}
    HF_TOKEN: ${HF_TOKEN:-}
  ports: ["8000:8000"]
  volumes:
    - cache:/cache
    - ${ADAPTERS:?set ADAPTERS to the folder that holds your adapters}:/adapters:ro
  shm_size: 2gb
  init: true
  restart: unless-stopped
  stop_grace_period: 135s  # Above --drain-seconds.

services:
  gpu:
    <<: *server
    profiles: [gpu]
    image: lorascope:0.1.0-gpu
    build: {context: .., target: gpu}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
  cpu:
    <<: *server
    profiles: [cpu]
    image: lorascope:0.1.0-cpu
    build: {context: .., target: cpu}

volumes:
  cache:

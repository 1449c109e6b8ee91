apiVersion: v2
name: lorascope
description: An OpenAI-compatible server for vision-language models and their adapters, on vLLM
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"  # For the sleep action in preStop.

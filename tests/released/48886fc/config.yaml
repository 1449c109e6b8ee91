# Every key of this release. The test lays out the files that it names.
model: model
host: 127.0.0.1
port: 0
served-model-name: [base, alias]
family: family.yaml
chat-template: template.jinja
tool-call-parser: hermes
stop-loops: true
lora-modules: [named=named, {name: other, path: named, base_model_name: base}]
lora-dir: [adapters]
max-loras: 3
max-lora-rank: 16
lora-replacement-gib: 0.25
drop-oldest-images: true
default-detail: original
allow-private-media: true
allowed-media-domains: [127.0.0.1, "*.example.com"]
allowed-local-media-path: media
image-workers: 2
image-cache-gib: 0.25
in-flight-gib: 0.001
kv-cache-gib: 0.25
cpu-kernels: false
max-requests: 2
client-timeout-seconds: 2
stall-seconds: 200
drain-seconds: 5
request-log: true
api-key: [first, second]
api-key-file: api-keys
admin-key: [admin]
admin-key-file: admin-keys
ssl-certfile: certificate.pem
ssl-keyfile: key.pem
ssl-ca-certs: certificate.pem
ssl-cert-reqs: 1
allowed-origins: ["https://example.com"]
allowed-methods: [GET, POST]
allowed-headers: [authorization]
allow-credentials: true
headless: false

# Some of vLLM's.
dtype: float32
max-model-len: 2048
limit-mm-per-prompt: {image: {count: 1, width: 256, height: 256}}
worker-cls: auto
scheduler-cls: vllm.v1.core.sched.scheduler.Scheduler
enable-auto-tool-choice: true
uvicorn-log-level: warning

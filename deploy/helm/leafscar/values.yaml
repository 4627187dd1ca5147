# docs/deployment.md lists the Secrets that these name, and their keys.
image:
  repository: leafscar
  tag: ""  # By default, the chart's appVersion.
  pullSecrets: []
replicas: 3
resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {memory: 2Gi}
nodeSelector: {}
tolerations: []
serviceAccountAnnotations: {}  # Such as the AWS role that reaches S3 and OpenSearch.

secrets:
  service: leafscar
  owner: leafscar-owner
  keys: leafscar-keys
  tls: leafscar-tls  # Empty where a mesh or a proxy provides TLS.
  intakeTls: leafscar-intake-tls  # Unused where `tls` is empty.
  ca: leafscar-ca  # Empty where the system trusts Postgres and OpenSearch.
postgresSslMode: verify-full

checkpoints:
  url: ""  # s3://BUCKET/PREFIX, with Object Lock.
  endpoint: ""
  region: ""
  lockDays: 0
  # Used where there is no bucket. While you move to one, set `keep`.
  volume: {size: 50Gi, storageClass: "", keep: false}

oidc:
  issuer: ""
  audience: leafscar  # Separate several with commas.
  clientId: ""  # For the console.

httpUrl: ""  # The console, as browsers reach it.

# JSON, MCP and the console. Your annotations override the chart's, which name the health path and the protocol.
httpService: {type: ClusterIP, annotations: {}}
ingress: {enabled: false, className: "", tlsSecret: "", annotations: {}}

# Any other variables, such as LEAFSCAR_CHAT_URL. A change rolls the replicas.
settings: {}

# Takes files from apps and from the console. It parses them, so it gets none of the service's Secrets.
intake:
  enabled: true
  replicas: 1
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 4Gi}

vllm:
  enabled: false  # Context-1 needs a GPU of 80 GB.
  name: ""  # By default, RELEASE-vllm.
  image: vllm/vllm-openai:v0.33.0
  nodeSelector: {}
  tolerations: []

# Everything on one host. Ports are published on loopback only, and the servers inside use no TLS.
# docs/deployment.md says how to make the .env file, and how to start it with or without a GPU.
name: leafscar

x-leafscar: &leafscar
  image: leafscar:0.3.0
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

# These reach the service from your shell or from .env. `env_file` would also give it the owner's password.
x-passed-on: &passed-on {
  LEAFSCAR_DATABASE_CONNECTIONS, LEAFSCAR_DATABASE_KEEPS_SESSIONS, LEAFSCAR_OPENSEARCH_REPLICAS,
  LEAFSCAR_OPENSEARCH_SHARDS,
  LEAFSCAR_OPENSEARCH_TIMEOUT_SECONDS, LEAFSCAR_KEY_GRACE_SECONDS, LEAFSCAR_CHECKPOINT_SECONDS,
  LEAFSCAR_CHECKPOINT_URL, LEAFSCAR_S3_ENDPOINT_URL, LEAFSCAR_CHECKPOINT_LOCK_DAYS, LEAFSCAR_STAMP_URL,
  LEAFSCAR_STAMP_ROOT_FILE, LEAFSCAR_STAMP_SECONDS, LEAFSCAR_VERIFY_SECONDS, LEAFSCAR_VERIFY_OLD_PER_SECOND,
  LEAFSCAR_VERIFY_WHOLE_HOURS, LEAFSCAR_OIDC_ISSUER, LEAFSCAR_OIDC_AUDIENCE, LEAFSCAR_OIDC_NAME_CLAIM,
  LEAFSCAR_OIDC_GROUPS_CLAIM, LEAFSCAR_OIDC_ACCEPT_ID_TOKENS, LEAFSCAR_OIDC_CLIENT_ID, LEAFSCAR_OIDC_CLIENT_SECRET,
  LEAFSCAR_OIDC_SCOPES, LEAFSCAR_OIDC_MCP_SCOPES, LEAFSCAR_REFUSAL_INTERVAL_SECONDS, LEAFSCAR_MODEL_NAME,
  LEAFSCAR_CHAT_URL, LEAFSCAR_CHAT_MODEL, LEAFSCAR_CHAT_API_KEY, LEAFSCAR_CHAT_PROVIDER, LEAFSCAR_CHAT_FIELDS,
  LEAFSCAR_MODEL_TIMEOUT_SECONDS, LEAFSCAR_WORDING_FILE, LEAFSCAR_EMBEDDER, LEAFSCAR_EMBEDDER_URL,
  LEAFSCAR_EMBEDDER_API_KEY, LEAFSCAR_EMBEDDER_API, LEAFSCAR_PREVIOUS_EMBEDDER, LEAFSCAR_PREVIOUS_EMBEDDER_URL,
  LEAFSCAR_CHUNK_TOKENS, LEAFSCAR_QUERY_PREFIX, LEAFSCAR_PASSAGE_PREFIX, LEAFSCAR_RERANKER, LEAFSCAR_RERANKER_URL,
  LEAFSCAR_RERANKER_API_KEY, LEAFSCAR_RERANKER_API, LEAFSCAR_BUDGET_SOFT, LEAFSCAR_BUDGET_REJECT,
  LEAFSCAR_BUDGET_WINDOW, LEAFSCAR_MAX_TURNS, LEAFSCAR_MAX_SECONDS, LEAFSCAR_MAX_TOKENS, LEAFSCAR_TEMPERATURE,
  LEAFSCAR_TOP_P, LEAFSCAR_GREP_SECONDS, LEAFSCAR_MAX_RUNS, LEAFSCAR_PROCESSES, LEAFSCAR_MAX_QUEUED,
  LEAFSCAR_MAX_RUNS_PER_CALLER, LEAFSCAR_LEASE_SECONDS, LEAFSCAR_MAX_TAKEOVERS, LEAFSCAR_MODEL_ATTEMPTS,
  LEAFSCAR_TOOL_ATTEMPTS, LEAFSCAR_RETRY_SECONDS, LEAFSCAR_LOG_LEVEL, LEAFSCAR_CAPTURE_TEXT, AWS_ACCESS_KEY_ID,
  AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_DEFAULT_REGION, AWS_REGION, AWS_CA_BUNDLE, AWS_EC2_METADATA_DISABLED,
  LEAFSCAR_ARCHIVE_DAYS, LEAFSCAR_ARCHIVE_LOCK_DAYS, LEAFSCAR_PURGE_SECONDS, LEAFSCAR_CANDIDATE_MODEL_URL,
  LEAFSCAR_CANDIDATE_MODEL_NAME, LEAFSCAR_CANDIDATE_MODEL_API_KEY, LEAFSCAR_CANDIDATE_CHAT_URL,
  LEAFSCAR_CANDIDATE_CHAT_MODEL, LEAFSCAR_CANDIDATE_CHAT_API_KEY, LEAFSCAR_CANDIDATE_CHAT_PROVIDER,
  LEAFSCAR_CANDIDATE_CHAT_FIELDS, LEAFSCAR_CANDIDATE_WORDING_FILE, LEAFSCAR_CANDIDATE_EMBEDDER,
  LEAFSCAR_CANDIDATE_EMBEDDER_URL, LEAFSCAR_CANDIDATE_EMBEDDER_API_KEY, LEAFSCAR_CANDIDATE_EMBEDDER_API,
  LEAFSCAR_CANDIDATE_QUERY_PREFIX, LEAFSCAR_CANDIDATE_PASSAGE_PREFIX, LEAFSCAR_CANDIDATE_RERANKER,
  LEAFSCAR_CANDIDATE_RERANKER_URL, LEAFSCAR_CANDIDATE_RERANKER_API_KEY, LEAFSCAR_CANDIDATE_RERANKER_API
  }

services:
  leafscar:
    <<: *leafscar
    build: {context: .., dockerfile: deploy/Dockerfile}  # Only here, or four builds would race for one tag.
    pull_policy: build
    restart: unless-stopped
    depends_on:
      keys: {condition: service_completed_successfully}
      migrate: {condition: service_completed_successfully}
      opensearch: {condition: service_healthy}
    environment:
      <<: *passed-on
      LEAFSCAR_DATABASE_URL: postgresql://leafscar_service:${SERVICE_PASSWORD:?}@postgres/leafscar
      LEAFSCAR_ERASURE_DATABASE_URL: postgresql://leafscar_eraser:${ERASER_PASSWORD:?}@postgres/leafscar
      LEAFSCAR_OPENSEARCH_URL: http://opensearch:9200
      LEAFSCAR_ADMIN_TOKEN: ${LEAFSCAR_ADMIN_TOKEN:-${ADMIN_TOKEN:-}}
      LEAFSCAR_MODEL_URL: ${LEAFSCAR_MODEL_URL:-${MODEL_URL:-}}
      LEAFSCAR_MODEL_API_KEY: ${LEAFSCAR_MODEL_API_KEY:-${MODEL_API_KEY:?}}
      LEAFSCAR_HTTP_URL: ${LEAFSCAR_HTTP_URL:-${HTTP_URL:-http://127.0.0.1:8080}}
      LEAFSCAR_VERIFY_PROCESSES: ${LEAFSCAR_VERIFY_PROCESSES:-2}
      LEAFSCAR_ARCHIVE_URL: ${LEAFSCAR_ARCHIVE_URL:-/data/archive}
      LEAFSCAR_INTAKE_URL: http://intake:8081
      LEAFSCAR_TLS_BY_PROXY: "true"  # Other hosts can only come through a proxy that you add.
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://collector:4317
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    networks: [default, data, model, intake]
    working_dir: /etc/leafscar  # So that a setting can name a file in ./files by its name alone.
    volumes: ["keys:/data/keys:ro", "checkpoints:/data/checkpoints", "archive:/data/archive", "./files:/etc/leafscar:ro"]

  # It parses callers' files, so it has no secret, no volume, and a network with the service alone.
  intake:
    <<: *leafscar
    command: [intake, --listen=0.0.0.0:8081, --tls-by-proxy]
    restart: unless-stopped
    depends_on:
      leafscar: {condition: service_started}
    environment:
      LEAFSCAR_ADDRESS: leafscar:50051
      LEAFSCAR_TLS: "false"
    ports: ["127.0.0.1:8081:8081"]
    networks: [intake]

  keys:
    <<: *leafscar
    entrypoint: [sh, -c, 'test -e "$$LEAFSCAR_KEY_FILE" || leafscar keys create "$$LEAFSCAR_KEY_FILE"']
    command: []
    network_mode: none
    volumes: ["keys:/data/keys"]

  migrate:
    <<: *leafscar
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      LEAFSCAR_DATABASE_URL: postgresql://leafscar_owner:${OWNER_PASSWORD:?}@postgres/leafscar
    networks: [data]

  postgres:
    image: pgvector/pgvector:0.8.1-pg18
    restart: unless-stopped
    shm_size: 1gb
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      OWNER_PASSWORD: ${OWNER_PASSWORD:?}
      SERVICE_PASSWORD: ${SERVICE_PASSWORD:?}
      ERASER_PASSWORD: ${ERASER_PASSWORD:?}
    healthcheck:
      # Over TCP, because the server that runs roles.sql listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 60
    networks: [data]
    volumes: ["postgres:/var/lib/postgresql", "./postgres/roles.sql:/docker-entrypoint-initdb.d/roles.sql:ro"]

  opensearch:
    image: opensearchproject/opensearch:3.5.0
    restart: unless-stopped
    environment:
      discovery.type: single-node
      action.auto_create_index: "false"
      # Query Insights would keep the text of queries for a week, where no erasure reaches.
      search.insights.top_queries.latency.enabled: "false"
      search.insights.top_queries.cpu.enabled: "false"
      search.insights.top_queries.memory.enabled: "false"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      DISABLE_SECURITY_PLUGIN: "true"
      OPENSEARCH_JAVA_OPTS: -Xms1g -Xmx1g
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9200/_cluster/health"]
      interval: 5s
      retries: 60
    networks: [data]
    volumes: ["opensearch:/usr/share/opensearch/data"]

  vllm:
    profiles: [gpu]
    image: vllm/vllm-openai:v0.33.0
    restart: unless-stopped
    command: [chromadb/context-1, --max-model-len=32768, --moe-backend=triton, --enable-prompt-tokens-details]
    environment:
      VLLM_API_KEY: ${LEAFSCAR_MODEL_API_KEY:-${MODEL_API_KEY:?}}
      VLLM_USE_DEEP_GEMM: "0"
      VLLM_NO_USAGE_STATS: "1"
      VLLM_HOST_IP: 127.0.0.1  # For its own workers. Else it probes the route to a public address.
      HF_HUB_DISABLE_TELEMETRY: "1"
      HF_HOME: /weights
    shm_size: 8gb
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
    # The key leaves some of vLLM's routes open, so only the service shares this network.
    networks: [model]
    volumes: ["weights:/weights"]

  collector:
    image: otel/opentelemetry-collector-contrib:0.135.0
    restart: unless-stopped
    command: [--config=/etc/collector.yaml]
    volumes: ["./collector/collector.yaml:/etc/collector.yaml:ro"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/leafscar/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/leafscar:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?}
      # Each of these stops a connection to the outside: see docs/connections.md.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/leafscar/dashboards:ro

networks:
  data: {internal: true}
  intake: {}
  model: {}

volumes:
  keys: {}
  checkpoints: {}
  archive: {}
  postgres: {}
  opensearch: {}
  prometheus: {}
  weights: {}

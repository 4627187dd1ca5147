# Everything on one host. Ports are published on loopback only, and the servers inside use no TLS.
# docs/deployment.md says how to make the .env file, and how to start it with or without a GPU.
name: leafscar

x-leafscar: &leafscar
  image: leafscar:0.3.0
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

services:
  leafscar:
    <<: *leafscar
    build: {context: .., dockerfile: deploy/Dockerfile}  # Only here, or three builds would race for one tag.
    pull_policy: build
    restart: unless-stopped
    depends_on:
      keys: {condition: service_completed_successfully}
      migrate: {condition: service_completed_successfully}
      opensearch: {condition: service_healthy}
    environment:
      LEAFSCAR_DATABASE_URL: postgresql://leafscar_service:${SERVICE_PASSWORD:?}@postgres/leafscar
      LEAFSCAR_ERASURE_DATABASE_URL: postgresql://leafscar_eraser:${ERASER_PASSWORD:?}@postgres/leafscar
      LEAFSCAR_OPENSEARCH_URL: http://opensearch:9200
      LEAFSCAR_ADMIN_TOKEN: ${ADMIN_TOKEN:?}
      LEAFSCAR_MODEL_URL: ${MODEL_URL:-}
      LEAFSCAR_MODEL_API_KEY: ${MODEL_API_KEY:?}
      LEAFSCAR_HTTP_URL: ${HTTP_URL:-http://127.0.0.1:8080}
      LEAFSCAR_TLS_BY_PROXY: "true"  # Other hosts can only come through a proxy that you add.
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://collector:4317
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    networks: [default, data, model]
    volumes: ["keys:/data/keys:ro", "checkpoints:/data/checkpoints"]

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
      VLLM_API_KEY: ${MODEL_API_KEY:?}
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
  model: {}

volumes:
  keys: {}
  checkpoints: {}
  postgres: {}
  opensearch: {}
  prometheus: {}
  weights: {}

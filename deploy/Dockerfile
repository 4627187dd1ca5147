# From the repository's root: docker build -f deploy/Dockerfile -t leafscar:0.3.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY client client
COPY harness harness
COPY migrations migrations
COPY proto proto
COPY record record
COPY services services
ENV PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python -m venv /app/venv && /app/venv/bin/pip install --no-cache-dir --constraint constraints.txt .
# The default embedder goes into the image, so that a replica starts with no network.
ENV HF_HOME=/app/models
RUN /app/venv/bin/python -c "from leafscar.search.models.embedders import OnnxEmbedder; OnnxEmbedder()" \
    && chmod -R a+rX /app/models

FROM python:3.11-slim
# A new named volume takes its owner from these folders.
RUN useradd --uid 10001 --no-create-home leafscar \
    && install -d -o leafscar -g leafscar /data/keys /data/checkpoints /data/archive
COPY --from=build /app /app
ENV PATH=/app/venv/bin:$PATH \
    HF_HOME=/app/models \
    HF_HUB_OFFLINE=1 \
    LEAFSCAR_LISTEN=0.0.0.0:50051 \
    LEAFSCAR_HTTP_LISTEN=0.0.0.0:8080 \
    LEAFSCAR_METRICS_LISTEN=0.0.0.0:9464 \
    LEAFSCAR_VERIFY_PROCESSES=2 \
    LEAFSCAR_KEY_FILE=/data/keys/keys.json \
    LEAFSCAR_CHECKPOINT_DIR=/data/checkpoints
USER 10001
EXPOSE 50051 8080 8081 9464
ENTRYPOINT ["leafscar"]
CMD ["serve"]

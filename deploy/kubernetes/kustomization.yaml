# Postgres and OpenSearch are yours to provide. docs/deployment.md lists the Secrets that these need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: leafscar
resources:
  - manifests.yaml
images:
  - {name: leafscar, newTag: 0.3.0}
configMapGenerator:
  - name: leafscar
    literals:
      - LEAFSCAR_HTTP_URL=https://leafscar-http.leafscar.svc  # Or your ingress, as browsers reach it.
      - LEAFSCAR_MODEL_URL=http://vllm:8000

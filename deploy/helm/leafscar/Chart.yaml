apiVersion: v2
name: leafscar
description: Agentic search with a provable record. Postgres, OpenSearch, S3 and the OIDC issuer are yours to provide.
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"

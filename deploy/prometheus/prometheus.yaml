global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: leafscar
    # One target for each replica behind the name.
    dns_sd_configs:
      - names: [leafscar]
        type: A
        port: 9464

apiVersion: 1
providers:
  - name: Leafscar
    type: file
    options:
      path: /etc/leafscar/dashboards

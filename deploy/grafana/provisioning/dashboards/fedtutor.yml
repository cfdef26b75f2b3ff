apiVersion: 1
providers:
  - name: fedtutor
    type: file
    disableDeletion: true
    options:
      path: /etc/grafana/dashboards

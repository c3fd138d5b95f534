global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - /monitoring/alerts.yml

scrape_configs:
  - job_name: rowbank
    scheme: https
    tls_config: {ca_file: /secrets/ca.pem}
    authorization: {credentials_file: /secrets/read.token}
    static_configs:
      - targets: ["127.0.0.1:7421", "127.0.0.1:7423", "127.0.0.1:7425"]

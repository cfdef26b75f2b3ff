# A whole federation on one machine, on generated data:
#
#   docker compose up                          three schools
#   FEDTUTOR_DEMO=course docker compose up     three semesters of a programming course
#   docker compose --profile grafana up        with Grafana
#
# deploy/coordinator.yml and deploy/school.yml are for a real federation.

# A Docker client that has a proxy passes it to every container. These talk only to each other.
x-no-proxy: &no-proxy
  http_proxy: ""
  https_proxy: ""
  all_proxy: ""
  HTTP_PROXY: ""
  HTTPS_PROXY: ""
  ALL_PROXY: ""

x-hardened: &hardened
  environment: *no-proxy
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  pids_limit: 512

x-provisioned: &provisioned
  provision: {condition: service_completed_successfully}

# Each process touches `alive` every few seconds while it is in contact with the SuperLink.
x-alive: &alive
  test: [CMD-SHELL, "find /state/alive -mmin -1 | grep -q ."]
  interval: 5s
  start_period: 120s

x-site: &site
  <<: *hardened
  image: fedtutor-site
  pull_policy: never  # `provision` builds it.
  restart: unless-stopped
  depends_on: *provisioned
  healthcheck: *alive

services:
  provision:
    <<: *hardened
    image: fedtutor-site
    pull_policy: build
    build:
      context: .
      dockerfile: Dockerfile.client
      args:
        BASE: ${FEDTUTOR_SITE_BASE:-python:3.12-slim}
    entrypoint: [python, -m, fedtutor.demo.compose, provision]
    environment:
      <<: *no-proxy
      FEDTUTOR_DEMO: ${FEDTUTOR_DEMO:-schools}
      FEDTUTOR_ROUNDS: ${FEDTUTOR_ROUNDS:-}
    network_mode: none
    volumes:
      - server:/demo/server
      - prometheus-token:/demo/prometheus
      - grafana-password:/demo/grafana
      - state-1:/demo/state-1
      - state-2:/demo/state-2
      - state-3:/demo/state-3
      - data-1:/demo/data-1
      - data-2:/demo/data-2
      - data-3:/demo/data-3

  server:
    <<: *hardened
    image: fedtutor-server
    pull_policy: build
    build:
      context: .
      dockerfile: Dockerfile.server
      args:
        BASE: ${FEDTUTOR_SERVER_BASE:-python:3.12-slim}
    command:
      - server
      - start
      - --dashboard-host=0.0.0.0
      - --dashboard-url=http://127.0.0.1:${FEDTUTOR_DASHBOARD_PORT:-9100}
      - --dashboard-link=Prometheus=http://127.0.0.1:${FEDTUTOR_PROMETHEUS_PORT:-9090}/
    restart: unless-stopped
    depends_on: *provisioned
    healthcheck: *alive
    ports: ["127.0.0.1:${FEDTUTOR_DASHBOARD_PORT:-9100}:9100"]
    networks: [monitoring, school-1, school-2, school-3]
    volumes: ["server:/state"]

  # A school sees its own data and the coordinator, and nothing else.
  site-1:
    <<: *site
    networks: [school-1]
    volumes: ["state-1:/state", "data-1:/data:ro"]

  site-2:
    <<: *site
    networks: [school-2]
    volumes: ["state-2:/state", "data-2:/data:ro"]

  site-3:
    <<: *site
    networks: [school-3]
    volumes: ["state-3:/state", "data-3:/data:ro"]

  # The first school's page for its teachers.
  teacher:
    <<: *site
    command: [site, serve, --host=0.0.0.0, --plain-http]
    healthcheck:
      <<: *alive
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8470/health')"]
      interval: 15s
    ports: ["127.0.0.1:${FEDTUTOR_TEACHER_PORT:-8470}:8470"]
    networks: [teachers]
    volumes: ["state-1:/state", "data-1:/data:ro"]

  watch: &watch
    <<: *hardened
    image: fedtutor-server
    pull_policy: never  # `server` builds it.
    entrypoint: [python, -m, fedtutor.demo.compose, watch]
    environment:
      <<: *no-proxy
      FEDTUTOR_DASHBOARD_PORT: ${FEDTUTOR_DASHBOARD_PORT:-9100}
      FEDTUTOR_TEACHER_PORT: ${FEDTUTOR_TEACHER_PORT:-8470}
      FEDTUTOR_PROMETHEUS_PORT: ${FEDTUTOR_PROMETHEUS_PORT:-9090}
    depends_on:
      server: {condition: service_healthy}
    network_mode: none
    volumes: ["server:/state"]

  # Adds the term's last weeks to the schools' exports, with a sync after each.
  term:
    <<: *watch
    entrypoint: [python, -m, fedtutor.demo.compose, term]
    depends_on:
      watch: {condition: service_completed_successfully}
    volumes: ["server:/state", "data-1:/demo/data-1", "data-2:/demo/data-2", "data-3:/demo/data-3"]

  prometheus:
    <<: *hardened
    image: ${FEDTUTOR_PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --log.level=warn
    restart: unless-stopped
    depends_on: *provisioned
    healthcheck:
      <<: *alive
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
    ports: ["127.0.0.1:${FEDTUTOR_PROMETHEUS_PORT:-9090}:9090"]
    networks: [monitoring]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus-token:/etc/prometheus/token:ro
      - prometheus:/prometheus

  # The user is admin. For the password: docker compose exec grafana cat /run/grafana/password
  grafana:
    <<: *hardened
    profiles: [grafana]
    image: grafana/grafana:12.0.2
    restart: unless-stopped
    depends_on: *provisioned
    healthcheck:
      <<: *alive
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
    ports: ["127.0.0.1:${FEDTUTOR_GRAFANA_PORT:-3000}:3000"]
    networks: [monitoring]
    volumes:
      - ./deploy/grafana:/etc/grafana:ro
      - grafana-password:/run/grafana:ro
      - grafana:/var/lib/grafana

networks:
  monitoring:
  teachers:
  school-1: {internal: true}
  school-2: {internal: true}
  school-3: {internal: true}

volumes:
  server:
  state-1:
  state-2:
  state-3:
  data-1:
  data-2:
  data-3:
  prometheus:
  prometheus-token:
  grafana:
  grafana-password:

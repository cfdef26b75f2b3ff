# A coordinator, for a real federation. docs/coordinating.md has the steps.
# Schools need one port. The dashboard and /metrics are published on loopback only.

services:
  server:
    image: fedtutor-server
    pull_policy: build
    build:
      context: ..
      dockerfile: Dockerfile.server
      args:
        BASE: ${FEDTUTOR_SERVER_BASE:-python:3.12-slim}
    command:
      - server
      - start
      - --listen=0.0.0.0
      - --port=9092
      - --dashboard-host=0.0.0.0
      - --dashboard-url=http://127.0.0.1:${FEDTUTOR_DASHBOARD_PORT:-9100}
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, "find /state/alive -mmin -1 | grep -q ."]
      interval: 10s
      start_period: 120s
    ports:
      - "${FEDTUTOR_ADDRESS:-0.0.0.0}:${FEDTUTOR_PORT:-9092}:9092"
      - "127.0.0.1:${FEDTUTOR_DASHBOARD_PORT:-9100}:9100"
    volumes: ["coordinator:/state"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/tmp]

volumes:
  coordinator:

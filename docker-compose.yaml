# Airflow, Postgres and the sandbox, with the example DAGs, for trying things out on one machine.
# Run `docker compose up`, then open http://localhost:8080. Whoever reaches that port is an admin.

x-airflow: &airflow
  build: {context: ., dockerfile: docker/Dockerfile}
  environment:
    AIRFLOW__API_AUTH__JWT_SECRET: only-for-the-sandbox-only-for-the-sandbox-only-for-the-sandbox-only
    AIRFLOW__CORE__DAGS_FOLDER: /project/dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS: "True"
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:airflow@postgres:5432/airflow
    AIRFLOW__DEX__LEDGER_CONN_ID: dex_ledger
    AIRFLOW_CONN_DEX_LEDGER: postgresql://airflow:airflow@postgres:5432/dex_ledger
  volumes:
    - ./dags:/project/dags:ro
    - ./dbt:/project/dbt:ro
    - airflow:/root/airflow
    - sandbox:/sandbox:ro
  depends_on:
    migrate: {condition: service_completed_successfully}
    sandbox: {condition: service_healthy}

services:
  postgres:
    image: postgres:16
    environment: {POSTGRES_USER: airflow, POSTGRES_PASSWORD: airflow}
    volumes:
      - ./docker/ledger.sql:/docker-entrypoint-initdb.d/ledger.sql:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, airflow]
      interval: 2s
      retries: 30

  # Writes its certificate, the key file and the connection snowflake_default to /sandbox.
  sandbox:
    build: {context: ., dockerfile: docker/Dockerfile}
    command: [airflow-dex, sandbox, --host, 0.0.0.0, --port, "8443", --name=sandbox, --directory, /sandbox]
    volumes:
      - sandbox:/sandbox
    healthcheck:
      test: [CMD, test, -f, /sandbox/env.sh]
      interval: 2s
      retries: 30

  migrate:
    <<: *airflow
    command: [airflow, db, migrate]
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *airflow
    command: [airflow, api-server]
    ports: ["127.0.0.1:8080:8080"]

  dag-processor:
    <<: *airflow
    command: [sh, -c, ". /sandbox/env.sh && exec airflow dag-processor"]

  scheduler:
    <<: *airflow
    command: [sh, -c, ". /sandbox/env.sh && exec airflow scheduler --skip-serve-logs"]

  triggerer:
    <<: *airflow
    command: [sh, -c, ". /sandbox/env.sh && exec airflow triggerer --skip-serve-logs"]

volumes:
  airflow:
  postgres:
  sandbox:

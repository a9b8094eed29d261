FROM python:3.12-slim
COPY pyproject.toml README.md /src/
COPY airflow_dex /src/airflow_dex
COPY dags /src/dags
COPY dbt /src/dbt
RUN pip install --no-cache-dir '/src[demo,postgres]' apache-airflow-providers-postgres

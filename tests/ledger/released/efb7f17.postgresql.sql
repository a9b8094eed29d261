CREATE TABLE public.dex_baselines (
    account text NOT NULL,
    name text NOT NULL,
    taken_at double precision NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.dex_claims (
    key text NOT NULL,
    at double precision NOT NULL
);
CREATE TABLE public.dex_entries (
    id bigint NOT NULL,
    kind text NOT NULL,
    status text NOT NULL,
    code text NOT NULL,
    window_id text NOT NULL,
    account text NOT NULL,
    warehouse text NOT NULL,
    dag_id text NOT NULL,
    run_id text NOT NULL,
    task_id text NOT NULL,
    node text NOT NULL,
    own_total text NOT NULL,
    estimate_quality text NOT NULL,
    map_index integer NOT NULL,
    try_number integer NOT NULL,
    opened_at double precision NOT NULL,
    recorded_at double precision NOT NULL,
    reserved_seconds double precision NOT NULL,
    statement_seconds double precision NOT NULL,
    billed_seconds double precision NOT NULL,
    credits double precision NOT NULL,
    estimated_seconds double precision,
    detail json NOT NULL
);
CREATE SEQUENCE public.dex_entries_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.dex_entries_id_seq OWNED BY public.dex_entries.id;
CREATE TABLE public.dex_limits (
    dag_id text NOT NULL,
    seen_at double precision NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.dex_profiles (
    account text NOT NULL,
    relation text NOT NULL,
    taken_at double precision NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.dex_resizes (
    place text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.dex_rollups (
    period text NOT NULL,
    dag_id text NOT NULL,
    task_id text NOT NULL,
    model text NOT NULL,
    warehouse text NOT NULL,
    seconds double precision NOT NULL,
    credits double precision NOT NULL,
    statement_seconds double precision NOT NULL,
    estimated_seconds double precision NOT NULL,
    estimated_actual double precision NOT NULL
);
CREATE TABLE public.dex_samples (
    id bigint NOT NULL,
    account text NOT NULL,
    fingerprint text NOT NULL,
    exact text NOT NULL,
    node text NOT NULL,
    size integer NOT NULL,
    bytes bigint,
    seconds double precision NOT NULL,
    at double precision NOT NULL,
    writes boolean NOT NULL,
    killed boolean NOT NULL
);
CREATE SEQUENCE public.dex_samples_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.dex_samples_id_seq OWNED BY public.dex_samples.id;
CREATE TABLE public.dex_schema_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.dex_timelines (
    place text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.dex_totals (
    total text NOT NULL,
    dag_id text NOT NULL,
    seconds double precision NOT NULL,
    credits double precision NOT NULL
);
CREATE TABLE public.dex_trends (
    dag_id text NOT NULL,
    task_id text NOT NULL,
    node text NOT NULL,
    map_index integer NOT NULL,
    run_id text NOT NULL,
    try_number integer NOT NULL,
    tries integer NOT NULL,
    at double precision NOT NULL,
    seconds double precision NOT NULL,
    credits double precision NOT NULL,
    usual_seconds double precision NOT NULL,
    usual_credits double precision NOT NULL
);
CREATE TABLE public.dex_waiters (
    id text NOT NULL,
    budget text NOT NULL,
    since double precision NOT NULL,
    expires double precision NOT NULL
);
CREATE TABLE public.dex_windows (
    id text NOT NULL,
    body text NOT NULL
);
ALTER TABLE ONLY public.dex_entries ALTER COLUMN id SET DEFAULT nextval('public.dex_entries_id_seq'::regclass);
ALTER TABLE ONLY public.dex_samples ALTER COLUMN id SET DEFAULT nextval('public.dex_samples_id_seq'::regclass);
INSERT INTO public.dex_baselines VALUES ('AWS_US_WEST_2.SANDBOX1', 'default', 1798805512.701486, '{"format":1,"covers":[["ANALYTICS","PUBLIC"]],"relations":[[["ANALYTICS","PUBLIC","ORDERS"],"TABLE",2,6,"1798805510.845",[["ID","NUMBER(38,0)",true],["STATUS","VARCHAR(16777216)",true]]]]}');
INSERT INTO public.dex_entries VALUES (1, 'settlement', 'success', '', 'a5febf813b5a41f6af09b4a412b090fb', 'AWS_US_WEST_2.SANDBOX1', 'TRANSFORMING_XS', 'sales', 'run_1', 'load', '', '', 'heuristic', -1, 1, 1798805511.3042128, 1798805512.3442175, 602.25, 1.0200822353363037, 61.01340699195862, 0.016948168608877393, 0.50000006, '{"rate": 1.0, "tail": 60, "query_ids": ["b9050e7d-face-470e-b8fa-e786359fc492"], "conn_id": "snowflake_default", "tab": "0e0907c763f840d7920c6995fdff5d8e", "busy": [[1798805511.3073246, 1798805512.327407]], "size": 1, "sessions": [1798805504839215]}');
INSERT INTO public.dex_entries VALUES (2, 'top_up', 'success', '', '', '', '', '', '', '', '', '', 'unknown', -1, 0, 1798805512.377148, 1798805512.377148, 0, 0, 0, 0, NULL, '{"budget": "budget.session_ceiling", "total": "day:2027-01-01", "amount": "600 s", "who": "airflow", "why": "month end"}');
INSERT INTO public.dex_entries VALUES (3, 'settlement', 'success', '', 'acc4db36d84c43e9b454e898d9d6f78e', 'AWS_US_WEST_2.SANDBOX1', 'TRANSFORMING_XS', '', '', '', '', 'own:7f2fc04299ec494aa2ba7b4b94661683', 'heuristic', -1, 0, 1798805513.3085554, 1798805513.479998, 298.9880065917969, 0.06160545349121094, 1.1181468963623047, 0.00031059636010064007, 1.00000012, '{"rate": 1.0, "tail": 60, "query_ids": ["e895c979-112c-40c4-8c61-ab5cf20b0074", "852d1c02-0e16-4865-874d-e1abfb999031"], "conn_id": "snowflake_default", "tab": "7f2fc04299ec494aa2ba7b4b94661683", "busy": [[1798805513.3256116, 1798805513.4455538]], "size": 1, "sessions": [1798805504839219]}');
INSERT INTO public.dex_profiles VALUES ('AWS_US_WEST_2.SANDBOX1', 'ANALYTICS.PUBLIC.ORDERS as TRANSFORMER', 1798805513.045674, '{"format":1,"relation":[["ANALYTICS","PUBLIC","ORDERS"],"TABLE",2,6,"1798805510.845",[["ID","NUMBER(38,0)",true],["STATUS","VARCHAR(16777216)",true]]],"sample_percent":null,"columns":{"ID":[2,2,2,1,2],"STATUS":[2,2,2,null,null]},"counts":[[["ID"],[2,2]]]}');
INSERT INTO public.dex_rollups VALUES ('day:2027-01-01', 'sales', '', '', 'TRANSFORMING_XS', 61.01340699195862, 0.016948168608877393, 1.0200822353363037, 0.50000006, 1.0200822353363037);
INSERT INTO public.dex_rollups VALUES ('week:2026-12-28', 'sales', 'load', '', 'TRANSFORMING_XS', 61.01340699195862, 0.016948168608877393, 1.0200822353363037, 0.50000006, 1.0200822353363037);
INSERT INTO public.dex_rollups VALUES ('day:2027-01-01', '', '', '', 'TRANSFORMING_XS', 1.1181468963623047, 0.00031059636010064007, 0.06160545349121094, 1.00000012, 0.06160545349121094);
INSERT INTO public.dex_rollups VALUES ('week:2026-12-28', '', '', '', 'TRANSFORMING_XS', 1.1181468963623047, 0.00031059636010064007, 0.06160545349121094, 1.00000012, 0.06160545349121094);
INSERT INTO public.dex_samples VALUES (1, 'AWS_US_WEST_2.SANDBOX1', '238a9ab181a1352f', '4bc24b5484cbaf22', '', 1, 6, 1.0200822353363037, 1798805512.327407, false, false);
INSERT INTO public.dex_samples VALUES (2, 'AWS_US_WEST_2.SANDBOX1', 'a47bef3dd344ce6b', '664bd47912e7e133', '', 1, 6, 0.023216962814331055, 1798805513.4455538, false, false);
INSERT INTO public.dex_samples VALUES (3, 'AWS_US_WEST_2.SANDBOX1', 'd8c3413b6c714894', '9507a67a03bf663e', '', 1, 6, 0.03838849067687988, 1798805513.364, false, false);
INSERT INTO public.dex_schema_version VALUES ('0002');
INSERT INTO public.dex_timelines VALUES ('AWS_US_WEST_2.SANDBOX1/TRANSFORMING_XS', '{"latest":{"at":1798805513.4697142,"terms":{"rate":1.0,"tail":60,"clusters":1},"up":true,"busy":false,"clusters":1,"resumed_on":1798805511.314,"updated_on":1798805511.314,"size":1},"levels":[[1798805511.0993786,1.0,1]],"cycles":[{"resumed":1798805511.314,"seen":1798805513.4697142,"ended":null,"woken":true,"paid":[[1798805511.314,1798805573.4455538]],"presumed":{},"payers":[["a5febf813b5a41f6af09b4a412b090fb",1798805572.327407],["acc4db36d84c43e9b454e898d9d6f78e",1798805573.4455538]],"tail_paid":true,"overrun":0.0}]}');
INSERT INTO public.dex_timelines VALUES ('AWS_US_WEST_2.SANDBOX1/TRANSFORMING_XL', '{"latest":{"at":1798805513.838958,"terms":{"rate":16.0,"tail":60,"clusters":1},"up":false,"busy":false,"clusters":1,"resumed_on":0.0,"updated_on":1798805510.088,"size":16},"levels":[[1798805513.838958,16.0,1]],"cycles":[{"resumed":0.0,"seen":1798805513.838958,"ended":1798805510.088,"woken":false,"paid":[],"presumed":{},"payers":[],"tail_paid":false,"overrun":0.0}]}');
INSERT INTO public.dex_totals VALUES ('day:2027-01-01', 'sales', 61.01340699195862, 0.016948168608877393);
INSERT INTO public.dex_totals VALUES ('week:2026-12-28', 'sales', 61.01340699195862, 0.016948168608877393);
INSERT INTO public.dex_totals VALUES ('month:2027-01-01', 'sales', 61.01340699195862, 0.016948168608877393);
INSERT INTO public.dex_totals VALUES ('run:sales:run_1', 'sales', 61.01340699195862, 0.016948168608877393);
INSERT INTO public.dex_totals VALUES ('added:budget.session_ceiling/day:2027-01-01', '', 600, 0);
INSERT INTO public.dex_totals VALUES ('day:2027-01-01', '', 1.1181468963623047, 0.00031059636010064007);
INSERT INTO public.dex_totals VALUES ('week:2026-12-28', '', 1.1181468963623047, 0.00031059636010064007);
INSERT INTO public.dex_totals VALUES ('month:2027-01-01', '', 1.1181468963623047, 0.00031059636010064007);
INSERT INTO public.dex_totals VALUES ('own:7f2fc04299ec494aa2ba7b4b94661683', '', 1.1181468963623047, 0.00031059636010064007);
INSERT INTO public.dex_trends VALUES ('sales', 'load', '', -1, 'run_1', 1, 1, 1798805511.3042128, 1.0200822353363037, 0.0002833561764823066, 0, 0);
INSERT INTO public.dex_windows VALUES ('ff2946efae874cf4af5134ca744fad77', '{"id":"ff2946efae874cf4af5134ca744fad77","work":{"dag_id":"sales","run_id":"run_1","task_id":"open","map_index":-1,"try_number":1,"node":"","own_total":""},"account":"AWS_US_WEST_2.SANDBOX1","warehouse":"TRANSFORMING_XL","opened":1798805513.871804,"deadline":1798806116.121804,"terms":{"rate":16.0,"tail":60,"clusters":1},"budgets":[{"name":"budget.session_ceiling","limit":{"value":5000.0,"unit":"seconds","price":null},"total":"day:2027-01-01","dags":["*"],"resets":1798848000.0,"topped_up":0.0}],"may_wake":true,"joined":null,"sessions":[1798805504839220]}');
SELECT pg_catalog.setval('public.dex_entries_id_seq', 3, true);
SELECT pg_catalog.setval('public.dex_samples_id_seq', 3, true);
ALTER TABLE ONLY public.dex_baselines
    ADD CONSTRAINT dex_baselines_pkey PRIMARY KEY (account, name);
ALTER TABLE ONLY public.dex_claims
    ADD CONSTRAINT dex_claims_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.dex_entries
    ADD CONSTRAINT dex_entries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.dex_limits
    ADD CONSTRAINT dex_limits_pkey PRIMARY KEY (dag_id);
ALTER TABLE ONLY public.dex_profiles
    ADD CONSTRAINT dex_profiles_pkey PRIMARY KEY (account, relation);
ALTER TABLE ONLY public.dex_resizes
    ADD CONSTRAINT dex_resizes_pkey PRIMARY KEY (place);
ALTER TABLE ONLY public.dex_rollups
    ADD CONSTRAINT dex_rollups_pkey PRIMARY KEY (period, dag_id, task_id, model, warehouse);
ALTER TABLE ONLY public.dex_samples
    ADD CONSTRAINT dex_samples_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.dex_schema_version
    ADD CONSTRAINT dex_schema_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.dex_timelines
    ADD CONSTRAINT dex_timelines_pkey PRIMARY KEY (place);
ALTER TABLE ONLY public.dex_totals
    ADD CONSTRAINT dex_totals_pkey PRIMARY KEY (total, dag_id);
ALTER TABLE ONLY public.dex_trends
    ADD CONSTRAINT dex_trends_pkey PRIMARY KEY (dag_id, task_id, node, map_index);
ALTER TABLE ONLY public.dex_waiters
    ADD CONSTRAINT dex_waiters_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.dex_windows
    ADD CONSTRAINT dex_windows_pkey PRIMARY KEY (id);
CREATE INDEX dex_entries_history ON public.dex_entries USING btree (dag_id, task_id, opened_at);
CREATE INDEX dex_entries_kind ON public.dex_entries USING btree (kind, opened_at);
CREATE INDEX dex_entries_opened ON public.dex_entries USING btree (opened_at);
CREATE INDEX dex_entries_task ON public.dex_entries USING btree (dag_id, run_id, task_id, map_index);
CREATE INDEX dex_entries_window ON public.dex_entries USING btree (window_id);
CREATE INDEX dex_samples_fingerprint ON public.dex_samples USING btree (account, fingerprint, at);
CREATE INDEX dex_samples_node ON public.dex_samples USING btree (account, node, at);

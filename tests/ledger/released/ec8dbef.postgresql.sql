CREATE TABLE public.dex_baselines (
    account text NOT NULL,
    name text NOT NULL,
    taken_at double precision NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.dex_builds (
    account text NOT NULL,
    key text NOT NULL,
    node text NOT NULL,
    at double precision NOT NULL,
    builders text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.dex_claims (
    key text NOT NULL,
    at double precision NOT NULL
);
CREATE TABLE public.dex_days (
    day integer NOT NULL,
    is_final boolean NOT NULL,
    savings text NOT NULL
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
CREATE TABLE public.dex_needs (
    dag_id text NOT NULL,
    task_id text NOT NULL,
    conn_id text NOT NULL,
    kind text NOT NULL,
    value text NOT NULL,
    seen_at double precision NOT NULL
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
CREATE TABLE public.dex_reuse_days (
    day integer NOT NULL,
    dag_id text NOT NULL,
    task_id text NOT NULL,
    model text NOT NULL,
    warehouse text NOT NULL,
    builds double precision NOT NULL,
    seconds double precision NOT NULL,
    credits double precision NOT NULL
);
CREATE TABLE public.dex_reuses (
    id bigint NOT NULL,
    at double precision NOT NULL,
    dag_id text NOT NULL,
    task_id text NOT NULL,
    model text NOT NULL,
    warehouse text NOT NULL,
    run_id text NOT NULL,
    map_index integer NOT NULL,
    builds double precision NOT NULL,
    seconds double precision NOT NULL,
    credits double precision NOT NULL
);
CREATE SEQUENCE public.dex_reuses_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.dex_reuses_id_seq OWNED BY public.dex_reuses.id;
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
CREATE TABLE public.dex_shares (
    level integer NOT NULL,
    day integer NOT NULL,
    dag_id text NOT NULL,
    task_id text NOT NULL,
    model text NOT NULL,
    warehouse text NOT NULL,
    busy_seconds double precision NOT NULL,
    busy_credits double precision NOT NULL,
    idle_seconds double precision NOT NULL,
    idle_credits double precision NOT NULL,
    charged_credits double precision NOT NULL,
    statement_seconds double precision NOT NULL,
    estimated_seconds double precision NOT NULL,
    estimated_actual double precision NOT NULL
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
    usual_credits double precision NOT NULL,
    usual_at double precision DEFAULT '0'::double precision NOT NULL
);
CREATE TABLE public.dex_windows (
    id text NOT NULL,
    body text NOT NULL,
    outline text
);
ALTER TABLE ONLY public.dex_entries ALTER COLUMN id SET DEFAULT nextval('public.dex_entries_id_seq'::regclass);
ALTER TABLE ONLY public.dex_reuses ALTER COLUMN id SET DEFAULT nextval('public.dex_reuses_id_seq'::regclass);
ALTER TABLE ONLY public.dex_samples ALTER COLUMN id SET DEFAULT nextval('public.dex_samples_id_seq'::regclass);
INSERT INTO public.dex_baselines VALUES ('AWS_US_WEST_2.SANDBOX1', 'default', 1798903534.533841, '{"format":1,"covers":[["ANALYTICS"]],"relations":[[["ANALYTICS","PUBLIC","ORDERS"],"TABLE",2,5,"1798903532.908",[["ID","NUMBER(38,0)",true],["STATUS","VARCHAR(16777216)",true]]]]}');
INSERT INTO public.dex_builds VALUES ('AWS_US_WEST_2.SANDBOX1', 'table ANALYTICS.PUBLIC.COPIED', '', 1798903547.9339619, '{}', '{"kind":"table","at":1798903547.9339619,"facts":{"config":"","session":"7ba4a74bb344139b11e83d7591352aa7","sql":"a3818f3eedb12307f554fbb398ea7f1f"},"inputs":{"ANALYTICS.PUBLIC.ORDERS":["c82f22e279a092dd21912f38138c023b",""]},"plan":"d817b9974a35470e01b9b78fcb43d9ec","name":"ANALYTICS.PUBLIC.COPIED","target":["153a10e91ca8a38844c1c2418f1f6216",""],"grants":["DELETE to TRANSFORMER","INSERT to TRANSFORMER","SELECT to TRANSFORMER","TRUNCATE to TRANSFORMER","UPDATE to TRANSFORMER"],"type_id":24576,"seconds":0.020431995391845703,"warehouse":"TRANSFORMING_XS","rate":1.0}');
INSERT INTO public.dex_claims VALUES ('summed_on', 20820);
INSERT INTO public.dex_claims VALUES ('summed_up_to', 3);
INSERT INTO public.dex_days VALUES (20820, false, '[{"account":"AWS_US_WEST_2.SANDBOX1","warehouse":"TRANSFORMING_XS","tail":60.0,"rate":1.0,"size":1.0,"first":1798903535.2864504,"last":1798903547.906022,"was_suspended":false,"dags":["","sales"],"now":0.020167988273832534,"then":{"suspend_when_done":0.03333333333333333,"serverless":0.0005},"short_tasks":[]}]');
INSERT INTO public.dex_entries VALUES (1, 'settlement', 'success', '', 'd2c4e26fc78d4744a7fab4f3cc7aafdd', 'AWS_US_WEST_2.SANDBOX1', 'TRANSFORMING_XS', '', '', '', '', 'own:272f7a942d4b4488990c7dd92b14a8d3', 'heuristic', -1, 0, 1798903535.2864504, 1798903535.4698808, 239.97499990463257, 0.06921148300170898, 60.11381506919861, 0.01669828196366628, 1.0000001, '{"rate": 1.0, "tail": 60, "query_ids": ["f637da2e-4256-4e95-83d9-658f3b8ff3e0", "50c2875e-28f7-407e-aaef-d923e043853f"], "conn_id": "snowflake_default", "tab": "272f7a942d4b4488990c7dd92b14a8d3", "busy": [[1798903535.312667, 1798903535.442815]], "size": 1, "sessions": [1798903528829873]}');
INSERT INTO public.dex_entries VALUES (2, 'settlement', 'success', '', 'ec6ce66a3de94bc3ac8a3bb157c89cc6', 'AWS_US_WEST_2.SANDBOX1', 'TRANSFORMING_XS', 'sales', 'manual__2027-01-02T15:25:38.382599+00:00', 'load', '', '', 'heuristic', -1, 1, 1798903547.906022, 1798903548.041009, 602.25, 0.020431995391845703, 12.49094271659851, 0.0034697063101662533, 0.5000005, '{"rate": 1.0, "tail": 60, "query_ids": ["6609a535-e7be-4c2b-824d-99e71f8fe409"], "conn_id": "snowflake_default", "tab": "01a2d701-a3c7-741b-834b-b97187d6c93f:1", "busy": [[1798903547.9133258, 1798903547.9337578]], "size": 1, "sessions": [1798903528829874]}');
INSERT INTO public.dex_entries VALUES (3, 'top_up', 'success', '', '', '', '', '', '', '', '', '', 'unknown', -1, 0, 1798903549.0654805, 1798903549.0654805, 0, 0, 0, 0, NULL, '{"budget": "budget.session_ceiling", "total": "day:2027-01-02", "amount": "10 min", "spend": [600.0, 0], "who": "root", "why": "month end"}');
INSERT INTO public.dex_limits VALUES ('sales', 1798903548.1283221, '{"budgets":[{"name":"budget.session_ceiling","limit":{"value":5000.0,"unit":"seconds","price":null,"key":""},"total":"day:2027-01-02","dags":["*"],"resets":1798934400.0,"topped_up":0.0},{"name":"budgets.sales","limit":{"value":50.0,"unit":"credits","price":null,"key":""},"total":"month:2027-01-01@Europe/Berlin","dags":["sales"],"resets":1801436400.0,"topped_up":0.0}],"price":null,"teams":{}}');
INSERT INTO public.dex_needs VALUES ('sales', 'load', 'snowflake_default', 'labels', '[[], ["airflow"]]', 1798903548.1299093);
INSERT INTO public.dex_needs VALUES ('sales', 'load', 'snowflake_default', 'source', 'ANALYTICS.PUBLIC.ORDERS', 1798903548.1299093);
INSERT INTO public.dex_needs VALUES ('sales', 'load', 'snowflake_default', 'warehouse', 'TRANSFORMING_XS', 1798903548.1299093);
INSERT INTO public.dex_needs VALUES ('sales', 'again', 'snowflake_default', 'labels', '[[], ["airflow"]]', 1798903548.9524212);
INSERT INTO public.dex_needs VALUES ('sales', 'again', 'snowflake_default', 'source', 'ANALYTICS.PUBLIC.ORDERS', 1798903548.9524212);
INSERT INTO public.dex_profiles VALUES ('AWS_US_WEST_2.SANDBOX1', 'ANALYTICS.PUBLIC.ORDERS as TRANSFORMER', 1798903534.853326, '{"format":1,"relation":[["ANALYTICS","PUBLIC","ORDERS"],"TABLE",2,5,"1798903532.908",[["ID","NUMBER(38,0)",true],["STATUS","VARCHAR(16777216)",true]]],"sample_percent":null,"stamp":"c82f22e279a092dd21912f38138c023b","columns":{"ID":[2,2,2,null,null,false,true],"STATUS":[2,2,2,null,null,false,false]},"counts":[[["ID"],[2,2]]]}');
INSERT INTO public.dex_resizes VALUES ('AWS_US_WEST_2.SANDBOX1/TRANSFORMING_XS', '{"original": 1, "sizes": {"sales/run_1/rebuild": 4}}');
INSERT INTO public.dex_reuse_days VALUES (20820, 'sales', 'again', '', 'TRANSFORMING_XS', 1, 0.020431995391845703, 5.675554275512695e-06);
INSERT INTO public.dex_reuses VALUES (1, 1798903548.8082383, 'sales', 'again', '', 'TRANSFORMING_XS', 'manual__2027-01-02T15:25:38.382599+00:00', -1, 1, 0.020431995391845703, 5.675554275512695e-06);
INSERT INTO public.dex_samples VALUES (1, 'AWS_US_WEST_2.SANDBOX1', 'a47bef3dd344ce6b', '664bd47912e7e133', '', 1, 5, 0.020199060440063477, 1798903535.442815, false, false);
INSERT INTO public.dex_samples VALUES (2, 'AWS_US_WEST_2.SANDBOX1', 'd8c3413b6c714894', '9507a67a03bf663e', '', 1, 5, 0.04901242256164551, 1798903535.3616793, false, false);
INSERT INTO public.dex_samples VALUES (3, 'AWS_US_WEST_2.SANDBOX1', 'd4ead4fff2e3ee4e', '172759673b970af0', '', 1, 5, 0.020431995391845703, 1798903547.9337578, true, false);
INSERT INTO public.dex_schema_version VALUES ('0006');
INSERT INTO public.dex_shares VALUES (0, 20820, '', '', '', 'TRANSFORMING_XS', 0.13014817237854004, 3.6152270105150014e-05, 62.6229797575696, 0.01739527215488045, 0.01669828196366628, 0.06921148300170898, 1.0000001, 0.06921148300170898);
INSERT INTO public.dex_shares VALUES (0, 20820, 'sales', '', '', 'TRANSFORMING_XS', 0.020431995391845703, 5.675554275512691e-06, 9.831197860457133, 0.002730888294571423, 0.0034697063101662533, 0.020431995391845703, 0.5000005, 0.020431995391845703);
INSERT INTO public.dex_shares VALUES (1, 20820, '', '', '', 'TRANSFORMING_XS', 0.13014817237854004, 3.6152270105150014e-05, 62.6229797575696, 0.01739527215488045, 0.01669828196366628, 0.06921148300170898, 1.0000001, 0.06921148300170898);
INSERT INTO public.dex_shares VALUES (1, 20820, 'sales', 'load', '', 'TRANSFORMING_XS', 0.020431995391845703, 5.675554275512691e-06, 9.831197860457133, 0.002730888294571423, 0.0034697063101662533, 0.020431995391845703, 0.5000005, 0.020431995391845703);
INSERT INTO public.dex_shares VALUES (2, 20818, '', '', '', 'TRANSFORMING_XS', 0.13014817237854004, 3.6152270105150014e-05, 62.6229797575696, 0.01739527215488045, 0.01669828196366628, 0.06921148300170898, 1.0000001, 0.06921148300170898);
INSERT INTO public.dex_shares VALUES (2, 20818, 'sales', 'load', '', 'TRANSFORMING_XS', 0.020431995391845703, 5.675554275512691e-06, 9.831197860457133, 0.002730888294571423, 0.0034697063101662533, 0.020431995391845703, 0.5000005, 0.020431995391845703);
INSERT INTO public.dex_timelines VALUES ('AWS_US_WEST_2.SANDBOX1/TRANSFORMING_XS', '{"latest":{"at":1798903548.0196233,"terms":{"rate":1.0,"tail":60,"clusters":1,"min_clusters":1,"per_query":false},"up":true,"busy":false,"clusters":1,"resumed_on":1798903535.329,"updated_on":1798903535.329,"size":1,"statements":0,"extra_clusters":0,"scale_in":120.0,"accelerated":false,"resuming":false,"queued":0},"levels":[[1798903535.066394,1.0,1]],"cycles":[{"resumed":1798903535.329,"seen":1798903548.0196233,"ended":null,"woken":true,"paid":[[1798903535.329,1798903607.9337578]],"presumed":{},"prepaid":[],"covered":{},"payers":[["d2c4e26fc78d4744a7fab4f3cc7aafdd",1798903595.442815],["ec6ce66a3de94bc3ac8a3bb157c89cc6",1798903607.9337578]],"tail_paid":true,"overrun":0.0,"up_at":1798903548.0196233,"busy_until":1798903547.9337578,"used_until":0.0,"resuming_at":null,"others_until":0.0,"others_since":0.0}],"scales_in":0,"ended":[[1798903547.9337578,1]],"suspend_announced":0.0,"unbilled":{"seconds":0.0,"credits":0.0}}');
INSERT INTO public.dex_timelines VALUES ('AWS_US_WEST_2.SANDBOX1/TRANSFORMING_XL', '{"latest":{"at":1798903549.544705,"terms":{"rate":16.0,"tail":60,"clusters":1,"min_clusters":1,"per_query":false},"up":false,"busy":false,"clusters":1,"resumed_on":0.0,"updated_on":1798903532.723,"size":16,"statements":0,"extra_clusters":0,"scale_in":120.0,"accelerated":false,"resuming":false,"queued":0},"levels":[[1798903549.544705,16.0,1]],"cycles":[{"resumed":0.0,"seen":1798903549.544705,"ended":1798903549.544705,"woken":false,"paid":[],"presumed":{},"prepaid":[],"covered":{},"payers":[],"tail_paid":false,"overrun":0.0,"up_at":0.0,"busy_until":0.0,"used_until":0.0,"resuming_at":null,"others_until":0.0,"others_since":0.0}],"scales_in":0,"ended":[],"suspend_announced":0.0,"unbilled":{"seconds":0.0,"credits":0.0}}');
INSERT INTO public.dex_timelines VALUES ('AWS_US_WEST_2.SANDBOX1/LOADING', '{"latest":{"at":1798903550.5850682,"terms":{"rate":1.0,"tail":60,"clusters":1,"min_clusters":1,"per_query":false},"up":false,"busy":false,"clusters":1,"resumed_on":null,"updated_on":null,"size":1,"statements":null,"extra_clusters":0,"scale_in":120.0,"accelerated":false,"resuming":false,"queued":0},"levels":[[1798903550.5850682,1.0,1]],"cycles":[],"scales_in":0,"ended":[],"suspend_announced":0.0,"unbilled":{"seconds":0.0,"credits":0.0}}');
INSERT INTO public.dex_totals VALUES ('day:2027-01-02', '', 60.11381506919861, 0.01669828196366628);
INSERT INTO public.dex_totals VALUES ('week:2026-12-28', '', 60.11381506919861, 0.01669828196366628);
INSERT INTO public.dex_totals VALUES ('month:2027-01-01', '', 60.11381506919861, 0.01669828196366628);
INSERT INTO public.dex_totals VALUES ('own:272f7a942d4b4488990c7dd92b14a8d3', '', 60.11381506919861, 0.01669828196366628);
INSERT INTO public.dex_totals VALUES ('zones', 'Europe/Berlin', 0, 0);
INSERT INTO public.dex_totals VALUES ('day:2027-01-02@Europe/Berlin', '', 60.11381506919861, 0.01669828196366628);
INSERT INTO public.dex_totals VALUES ('week:2026-12-28@Europe/Berlin', '', 60.11381506919861, 0.01669828196366628);
INSERT INTO public.dex_totals VALUES ('month:2027-01-01@Europe/Berlin', '', 60.11381506919861, 0.01669828196366628);
INSERT INTO public.dex_totals VALUES ('day:2027-01-02', 'sales', 12.49094271659851, 0.0034697063101662533);
INSERT INTO public.dex_totals VALUES ('week:2026-12-28', 'sales', 12.49094271659851, 0.0034697063101662533);
INSERT INTO public.dex_totals VALUES ('month:2027-01-01', 'sales', 12.49094271659851, 0.0034697063101662533);
INSERT INTO public.dex_totals VALUES ('day:2027-01-02@Europe/Berlin', 'sales', 12.49094271659851, 0.0034697063101662533);
INSERT INTO public.dex_totals VALUES ('week:2026-12-28@Europe/Berlin', 'sales', 12.49094271659851, 0.0034697063101662533);
INSERT INTO public.dex_totals VALUES ('month:2027-01-01@Europe/Berlin', 'sales', 12.49094271659851, 0.0034697063101662533);
INSERT INTO public.dex_totals VALUES ('run:sales:manual__2027-01-02T15:25:38.382599+00:00', 'sales', 12.49094271659851, 0.0034697063101662533);
INSERT INTO public.dex_totals VALUES ('added:budget.session_ceiling/day:2027-01-02', '', 600, 0);
INSERT INTO public.dex_trends VALUES ('sales', 'load', '', -1, 'manual__2027-01-02T15:25:38.382599+00:00', 1, 1, 1798903547.906022, 0.020431995391845703, 5.675554275512695e-06, 0, 0, 1798903547.906022);
INSERT INTO public.dex_windows VALUES ('48fdc9bb45364e18b9dc1fe757ab36c3', '{"id":"48fdc9bb45364e18b9dc1fe757ab36c3","work":{"dag_id":"","run_id":"","task_id":"","map_index":-1,"try_number":0,"node":"","own_total":""},"account":"AWS_US_WEST_2.SANDBOX1","warehouse":"TRANSFORMING_XL","opened":1798903549.5850682,"deadline":1798904151.8350682,"terms":{"rate":16.0,"tail":60,"clusters":1,"min_clusters":1,"per_query":false},"budgets":[{"name":"budget.session_ceiling","limit":{"value":5000.0,"unit":"seconds","price":null,"key":""},"total":"day:2027-01-02","dags":["*"],"resets":1798934400.0,"topped_up":0.0}],"may_wake":true,"joined":null,"sessions":[1798903528829880],"joined_others":false,"lease_until":1798903609.5850682,"renewed":1798903549.5850682,"query_ids":[],"aborts_detached":true,"being_ended":false,"only_observed":false,"has_entries":false,"query_seconds":0.0,"queries":1}', '["48fdc9bb45364e18b9dc1fe757ab36c3","AWS_US_WEST_2.SANDBOX1/TRANSFORMING_XL","","","",1798903549.5850682,1798904151.8350682,1798903609.5850682,1798903849.5850682,1798904151.8350682,true,[16.0,60,1,1,false],1798903549.5850682,0.0,1]');
INSERT INTO public.dex_windows VALUES ('0f6c1b7e52d94a3c8e41a7d05b9c2e68', '{"id":"0f6c1b7e52d94a3c8e41a7d05b9c2e68","work":{"dag_id":"sales","run_id":"run_1","task_id":"in_pod","map_index":-1,"try_number":1,"node":"","own_total":""},"account":"AWS_US_WEST_2.SANDBOX1","warehouse":"LOADING","opened":1798903550.5850682,"deadline":1798904450.5850682,"terms":{"rate":1.0,"tail":60,"clusters":1,"min_clusters":1,"per_query":false},"budgets":[{"name":"budget.session_ceiling","limit":{"value":5000.0,"unit":"seconds","price":null,"key":""},"total":"day:2027-01-02","dags":["*"],"resets":1798934400.0,"topped_up":0.0}],"may_wake":true,"joined":null,"sessions":[],"joined_others":false,"lease_until":null,"renewed":1798903549.5850682,"query_ids":[],"aborts_detached":false,"being_ended":false,"only_observed":false,"has_entries":false,"query_seconds":0.0,"queries":1}', '["0f6c1b7e52d94a3c8e41a7d05b9c2e68","AWS_US_WEST_2.SANDBOX1/LOADING","sales","run:sales:run_1","",1798903550.5850682,1798904450.5850682,null,1798904450.5850682,1798904450.5850682,true,[1.0,60,1,1,false],1798903549.5850682,0.0,1]');
SELECT pg_catalog.setval('public.dex_entries_id_seq', 3, true);
SELECT pg_catalog.setval('public.dex_reuses_id_seq', 1, true);
SELECT pg_catalog.setval('public.dex_samples_id_seq', 3, true);
ALTER TABLE ONLY public.dex_baselines
    ADD CONSTRAINT dex_baselines_pkey PRIMARY KEY (account, name);
ALTER TABLE ONLY public.dex_builds
    ADD CONSTRAINT dex_builds_pkey PRIMARY KEY (account, key);
ALTER TABLE ONLY public.dex_claims
    ADD CONSTRAINT dex_claims_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.dex_days
    ADD CONSTRAINT dex_days_pkey PRIMARY KEY (day);
ALTER TABLE ONLY public.dex_entries
    ADD CONSTRAINT dex_entries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.dex_limits
    ADD CONSTRAINT dex_limits_pkey PRIMARY KEY (dag_id);
ALTER TABLE ONLY public.dex_needs
    ADD CONSTRAINT dex_needs_pkey PRIMARY KEY (dag_id, task_id, conn_id, kind, value);
ALTER TABLE ONLY public.dex_profiles
    ADD CONSTRAINT dex_profiles_pkey PRIMARY KEY (account, relation);
ALTER TABLE ONLY public.dex_resizes
    ADD CONSTRAINT dex_resizes_pkey PRIMARY KEY (place);
ALTER TABLE ONLY public.dex_reuse_days
    ADD CONSTRAINT dex_reuse_days_pkey PRIMARY KEY (day, dag_id, task_id, model, warehouse);
ALTER TABLE ONLY public.dex_reuses
    ADD CONSTRAINT dex_reuses_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.dex_samples
    ADD CONSTRAINT dex_samples_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.dex_schema_version
    ADD CONSTRAINT dex_schema_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.dex_shares
    ADD CONSTRAINT dex_shares_pkey PRIMARY KEY (level, day, dag_id, task_id, model, warehouse);
ALTER TABLE ONLY public.dex_timelines
    ADD CONSTRAINT dex_timelines_pkey PRIMARY KEY (place);
ALTER TABLE ONLY public.dex_totals
    ADD CONSTRAINT dex_totals_pkey PRIMARY KEY (total, dag_id);
ALTER TABLE ONLY public.dex_trends
    ADD CONSTRAINT dex_trends_pkey PRIMARY KEY (dag_id, task_id, node, map_index);
ALTER TABLE ONLY public.dex_windows
    ADD CONSTRAINT dex_windows_pkey PRIMARY KEY (id);
CREATE INDEX dex_builds_node ON public.dex_builds USING btree (account, node);
CREATE INDEX dex_entries_history ON public.dex_entries USING btree (dag_id, task_id, opened_at);
CREATE INDEX dex_entries_kind ON public.dex_entries USING btree (kind, opened_at);
CREATE INDEX dex_entries_opened ON public.dex_entries USING btree (opened_at);
CREATE INDEX dex_entries_task ON public.dex_entries USING btree (dag_id, run_id, task_id, map_index);
CREATE INDEX dex_entries_window ON public.dex_entries USING btree (window_id);
CREATE INDEX dex_reuses_at ON public.dex_reuses USING btree (at);
CREATE INDEX dex_reuses_run ON public.dex_reuses USING btree (dag_id, run_id);
CREATE INDEX dex_samples_fingerprint ON public.dex_samples USING btree (account, fingerprint, at);
CREATE INDEX dex_samples_node ON public.dex_samples USING btree (account, node, at);

BEGIN TRANSACTION;
CREATE TABLE dex_baselines (
	account TEXT NOT NULL, 
	name TEXT NOT NULL, 
	taken_at DOUBLE NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (account, name)
);
INSERT INTO "dex_baselines" VALUES('AWS_US_WEST_2.SANDBOX1','default',1.79880550937945079803e+09,'{"format":1,"covers":[["ANALYTICS","PUBLIC"]],"relations":[[["ANALYTICS","PUBLIC","ORDERS"],"TABLE",2,6,"1798805506.797",[["ID","NUMBER(38,0)",true],["STATUS","VARCHAR(16777216)",true]]]]}');
CREATE TABLE dex_claims (
	"key" TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE dex_entries (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	kind TEXT NOT NULL, 
	status TEXT NOT NULL, 
	code TEXT NOT NULL, 
	window_id TEXT NOT NULL, 
	account TEXT NOT NULL, 
	warehouse TEXT NOT NULL, 
	dag_id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	task_id TEXT NOT NULL, 
	node TEXT NOT NULL, 
	own_total TEXT NOT NULL, 
	estimate_quality TEXT NOT NULL, 
	map_index INTEGER NOT NULL, 
	try_number INTEGER NOT NULL, 
	opened_at DOUBLE NOT NULL, 
	recorded_at DOUBLE NOT NULL, 
	reserved_seconds DOUBLE NOT NULL, 
	statement_seconds DOUBLE NOT NULL, 
	billed_seconds DOUBLE NOT NULL, 
	credits DOUBLE NOT NULL, 
	estimated_seconds DOUBLE, 
	detail JSON NOT NULL
);
INSERT INTO "dex_entries" VALUES(1,'settlement','success','','62714063aebe4fa5adff57fab6f5d63d','AWS_US_WEST_2.SANDBOX1','TRANSFORMING_XS','sales','run_1','load','','','heuristic',-1,1,1.79880550800923967361e+09,1.79880550904726600647e+09,602.25,1.021495819091796875e+00,6.101026153564453125e+01,1.69472948710123715033e-02,0.50000006,'{"rate": 1.0, "tail": 60, "query_ids": ["5d3de2a3-d470-4d0a-b775-0a8e0a10f0be"], "conn_id": "snowflake_default", "tab": "ba8f1af3bb4145e28b10150ed3801371", "busy": [[1798805508.0127656, 1798805509.0342615]], "size": 1, "sessions": [1798805504839207]}');
INSERT INTO "dex_entries" VALUES(2,'top_up','success','','','','','','','','','','unknown',-1,0,1.79880550909371113777e+09,1.79880550909371113777e+09,0.0,0.0,0.0,0.0,NULL,'{"budget": "budget.session_ceiling", "total": "day:2027-01-01", "amount": "600 s", "who": "airflow", "why": "month end"}');
INSERT INTO "dex_entries" VALUES(3,'settlement','success','','9158f568fe9c4895a1e9387d81aa0cce','AWS_US_WEST_2.SANDBOX1','TRANSFORMING_XS','','','','','own:9d26da3ca7c44e26878fcbc81299bd7f','heuristic',-1,0,1.7988055097774810791e+09,1.79880550986342978477e+09,2.9924456787109375e+02,4.4943332672119140625e-02,8.15810441970825195312e-01,2.2661401165855951656e-04,1.00000012,'{"rate": 1.0, "tail": 60, "query_ids": ["1966098c-f1ed-4785-aa39-91c636f6fde1", "8d3ca2a2-74d0-4ac8-aab4-d4293b194d97"], "conn_id": "snowflake_default", "tab": "9d26da3ca7c44e26878fcbc81299bd7f", "busy": [[1798805509.7869103, 1798805509.850072]], "size": 1, "sessions": [1798805504839211]}');
CREATE TABLE dex_limits (
	dag_id TEXT NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (dag_id)
);
CREATE TABLE dex_profiles (
	account TEXT NOT NULL, 
	relation TEXT NOT NULL, 
	taken_at DOUBLE NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (account, relation)
);
INSERT INTO "dex_profiles" VALUES('AWS_US_WEST_2.SANDBOX1','ANALYTICS.PUBLIC.ORDERS as TRANSFORMER',1.79880550963236665726e+09,'{"format":1,"relation":[["ANALYTICS","PUBLIC","ORDERS"],"TABLE",2,6,"1798805506.797",[["ID","NUMBER(38,0)",true],["STATUS","VARCHAR(16777216)",true]]],"sample_percent":null,"columns":{"ID":[2,2,2,1,2],"STATUS":[2,2,2,null,null]},"counts":[[["ID"],[2,2]]]}');
CREATE TABLE dex_resizes (
	place TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (place)
);
CREATE TABLE dex_rollups (
	period TEXT NOT NULL, 
	dag_id TEXT NOT NULL, 
	task_id TEXT NOT NULL, 
	model TEXT NOT NULL, 
	warehouse TEXT NOT NULL, 
	seconds DOUBLE NOT NULL, 
	credits DOUBLE NOT NULL, 
	statement_seconds DOUBLE NOT NULL, 
	estimated_seconds DOUBLE NOT NULL, 
	estimated_actual DOUBLE NOT NULL, 
	PRIMARY KEY (period, dag_id, task_id, model, warehouse)
)
 WITHOUT ROWID

;
INSERT INTO "dex_rollups" VALUES('day:2027-01-01','','','','TRANSFORMING_XS',8.15810441970825195312e-01,2.2661401165855951656e-04,4.4943332672119140625e-02,1.00000012,4.4943332672119140625e-02);
INSERT INTO "dex_rollups" VALUES('day:2027-01-01','sales','','','TRANSFORMING_XS',6.101026153564453125e+01,1.69472948710123715033e-02,1.021495819091796875e+00,0.50000006,1.021495819091796875e+00);
INSERT INTO "dex_rollups" VALUES('week:2026-12-28','','','','TRANSFORMING_XS',8.15810441970825195312e-01,2.2661401165855951656e-04,4.4943332672119140625e-02,1.00000012,4.4943332672119140625e-02);
INSERT INTO "dex_rollups" VALUES('week:2026-12-28','sales','load','','TRANSFORMING_XS',6.101026153564453125e+01,1.69472948710123715033e-02,1.021495819091796875e+00,0.50000006,1.021495819091796875e+00);
CREATE TABLE dex_samples (
	id INTEGER NOT NULL, 
	account TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	exact TEXT NOT NULL, 
	node TEXT NOT NULL, 
	size INTEGER NOT NULL, 
	bytes BIGINT, 
	seconds DOUBLE NOT NULL, 
	at DOUBLE NOT NULL, 
	writes BOOLEAN NOT NULL, 
	killed BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "dex_samples" VALUES(1,'AWS_US_WEST_2.SANDBOX1','238a9ab181a1352f','4bc24b5484cbaf22','',1,6,1.021495819091796875e+00,1.79880550903426146507e+09,0,0);
INSERT INTO "dex_samples" VALUES(2,'AWS_US_WEST_2.SANDBOX1','a47bef3dd344ce6b','664bd47912e7e133','',1,6,1.56116485595703125e-02,1.79880550985007190704e+09,0,0);
INSERT INTO "dex_samples" VALUES(3,'AWS_US_WEST_2.SANDBOX1','d8c3413b6c714894','9507a67a03bf663e','',1,6,2.9331684112548828125e-02,1.7988055098162419796e+09,0,0);
CREATE TABLE dex_schema_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT dex_schema_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "dex_schema_version" VALUES('0002');
CREATE TABLE dex_timelines (
	place TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (place)
);
INSERT INTO "dex_timelines" VALUES('AWS_US_WEST_2.SANDBOX1/TRANSFORMING_XS','{"latest":{"at":1798805509.8596525,"terms":{"rate":1.0,"tail":60,"clusters":1},"up":true,"busy":false,"clusters":1,"resumed_on":1798805508.024,"updated_on":1798805508.024,"size":1},"levels":[[1798805507.6705723,1.0,1]],"cycles":[{"resumed":1798805508.024,"seen":1798805509.8596525,"ended":null,"woken":true,"paid":[[1798805508.024,1798805569.850072]],"presumed":{},"payers":[["62714063aebe4fa5adff57fab6f5d63d",1798805569.0342615],["9158f568fe9c4895a1e9387d81aa0cce",1798805569.850072]],"tail_paid":true,"overrun":0.0}]}');
INSERT INTO "dex_timelines" VALUES('AWS_US_WEST_2.SANDBOX1/TRANSFORMING_XL','{"latest":{"at":1798805509.984726,"terms":{"rate":16.0,"tail":60,"clusters":1},"up":false,"busy":false,"clusters":1,"resumed_on":0.0,"updated_on":1798805506.686,"size":16},"levels":[[1798805509.984726,16.0,1]],"cycles":[{"resumed":0.0,"seen":1798805509.984726,"ended":1798805506.686,"woken":false,"paid":[],"presumed":{},"payers":[],"tail_paid":false,"overrun":0.0}]}');
CREATE TABLE dex_totals (
	total TEXT NOT NULL, 
	dag_id TEXT NOT NULL, 
	seconds DOUBLE NOT NULL, 
	credits DOUBLE NOT NULL, 
	PRIMARY KEY (total, dag_id)
);
INSERT INTO "dex_totals" VALUES('day:2027-01-01','sales',6.101026153564453125e+01,1.69472948710123715033e-02);
INSERT INTO "dex_totals" VALUES('week:2026-12-28','sales',6.101026153564453125e+01,1.69472948710123715033e-02);
INSERT INTO "dex_totals" VALUES('month:2027-01-01','sales',6.101026153564453125e+01,1.69472948710123715033e-02);
INSERT INTO "dex_totals" VALUES('run:sales:run_1','sales',6.101026153564453125e+01,1.69472948710123715033e-02);
INSERT INTO "dex_totals" VALUES('added:budget.session_ceiling/day:2027-01-01','',600.0,0.0);
INSERT INTO "dex_totals" VALUES('day:2027-01-01','',8.15810441970825195312e-01,2.2661401165855951656e-04);
INSERT INTO "dex_totals" VALUES('week:2026-12-28','',8.15810441970825195312e-01,2.2661401165855951656e-04);
INSERT INTO "dex_totals" VALUES('month:2027-01-01','',8.15810441970825195312e-01,2.2661401165855951656e-04);
INSERT INTO "dex_totals" VALUES('own:9d26da3ca7c44e26878fcbc81299bd7f','',8.15810441970825195312e-01,2.2661401165855951656e-04);
CREATE TABLE dex_trends (
	dag_id TEXT NOT NULL, 
	task_id TEXT NOT NULL, 
	node TEXT NOT NULL, 
	map_index INTEGER NOT NULL, 
	run_id TEXT NOT NULL, 
	try_number INTEGER NOT NULL, 
	tries INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	seconds DOUBLE NOT NULL, 
	credits DOUBLE NOT NULL, 
	usual_seconds DOUBLE NOT NULL, 
	usual_credits DOUBLE NOT NULL, 
	PRIMARY KEY (dag_id, task_id, node, map_index)
);
INSERT INTO "dex_trends" VALUES('sales','load','',-1,'run_1',1,1,1.79880550800923967361e+09,1.021495819091796875e+00,2.83748838636610251247e-04,0.0,0.0);
CREATE TABLE dex_waiters (
	id TEXT NOT NULL, 
	budget TEXT NOT NULL, 
	since DOUBLE NOT NULL, 
	expires DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE dex_windows (
	id TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "dex_windows" VALUES('bd065e7669ca4db3810e917758b244b2','{"id":"bd065e7669ca4db3810e917758b244b2","work":{"dag_id":"sales","run_id":"run_1","task_id":"open","map_index":-1,"try_number":1,"node":"","own_total":""},"account":"AWS_US_WEST_2.SANDBOX1","warehouse":"TRANSFORMING_XL","opened":1798805510.0139575,"deadline":1798806112.2639575,"terms":{"rate":16.0,"tail":60,"clusters":1},"budgets":[{"name":"budget.session_ceiling","limit":{"value":5000.0,"unit":"seconds","price":null},"total":"day:2027-01-01","dags":["*"],"resets":1798848000.0,"topped_up":0.0}],"may_wake":true,"joined":null,"sessions":[1798805504839212]}');
CREATE INDEX dex_entries_window ON dex_entries (window_id);
CREATE INDEX dex_entries_task ON dex_entries (dag_id, run_id, task_id, map_index);
CREATE INDEX dex_entries_opened ON dex_entries (opened_at);
CREATE INDEX dex_entries_kind ON dex_entries (kind, opened_at);
CREATE INDEX dex_entries_history ON dex_entries (dag_id, task_id, opened_at);
CREATE INDEX dex_samples_fingerprint ON dex_samples (account, fingerprint, at);
CREATE INDEX dex_samples_node ON dex_samples (account, node, at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('dex_entries',3);
COMMIT;

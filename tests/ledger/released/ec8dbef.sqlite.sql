BEGIN TRANSACTION;
CREATE TABLE dex_baselines (
	account TEXT NOT NULL, 
	name TEXT NOT NULL, 
	taken_at DOUBLE NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (account, name)
);
INSERT INTO "dex_baselines" VALUES('AWS_US_WEST_2.SANDBOX1','default',1.79890345069087862968e+09,'{"format":1,"covers":[["ANALYTICS"]],"relations":[[["ANALYTICS","PUBLIC","ORDERS"],"TABLE",2,5,"1798903449.243",[["ID","NUMBER(38,0)",true],["STATUS","VARCHAR(16777216)",true]]]]}');
CREATE TABLE dex_builds (
	account TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	node TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	builders TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (account, "key")
);
INSERT INTO "dex_builds" VALUES('AWS_US_WEST_2.SANDBOX1','table ANALYTICS.PUBLIC.COPIED','',1.79890346172665333748e+09,'{}','{"kind":"table","at":1798903461.7266533,"facts":{"config":"","session":"7ba4a74bb344139b11e83d7591352aa7","sql":"a3818f3eedb12307f554fbb398ea7f1f"},"inputs":{"ANALYTICS.PUBLIC.ORDERS":["2d12955d793e15e695b88f30ac2eeb47",""]},"plan":"d817b9974a35470e01b9b78fcb43d9ec","name":"ANALYTICS.PUBLIC.COPIED","target":["84365a7fc5288d431657208f5f966f6b",""],"grants":["DELETE to TRANSFORMER","INSERT to TRANSFORMER","SELECT to TRANSFORMER","TRUNCATE to TRANSFORMER","UPDATE to TRANSFORMER"],"type_id":24576,"seconds":0.020209074020385742,"warehouse":"TRANSFORMING_XS","rate":1.0}');
CREATE TABLE dex_claims (
	"key" TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "dex_claims" VALUES('summed_on',20820.0);
INSERT INTO "dex_claims" VALUES('summed_up_to',3.0);
CREATE TABLE dex_days (
	day INTEGER NOT NULL, 
	is_final BOOLEAN NOT NULL, 
	savings TEXT NOT NULL, 
	PRIMARY KEY (day)
);
INSERT INTO "dex_days" VALUES(20820,0,'[{"account":"AWS_US_WEST_2.SANDBOX1","warehouse":"TRANSFORMING_XS","tail":60.0,"rate":1.0,"size":1.0,"first":1798903451.3840604,"last":1798903461.7046797,"was_suspended":false,"dags":["","sales"],"now":0.01952819009621938,"then":{"suspend_when_done":0.03333333333333333,"serverless":0.0005},"short_tasks":[]}]');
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
INSERT INTO "dex_entries" VALUES(1,'settlement','success','','75d9f4cc2b1e4c33b8a5d189efcdfccd','AWS_US_WEST_2.SANDBOX1','TRANSFORMING_XS','','','','','own:b32688f30e2342469304410582fe0e03','heuristic',-1,0,1.79890345138406038284e+09,1.79890345154798436165e+09,2.39974999904632568359e+02,7.458782196044921875e-02,6.00965752601623535156e+01,1.66934931278228775031e-02,1.0000001,'{"rate": 1.0, "tail": 60, "query_ids": ["0b7c7e5c-9ff7-44a9-a3cb-367c74c0f968", "deb64fbc-ee2b-4c5b-8dcd-c838745b9950"], "conn_id": "snowflake_default", "tab": "b32688f30e2342469304410582fe0e03", "busy": [[1798903451.402568, 1798903451.5215752]], "size": 1, "sessions": [1798903446768365]}');
INSERT INTO "dex_entries" VALUES(2,'settlement','success','','0403e999e11044a2bf984b3db721838e','AWS_US_WEST_2.SANDBOX1','TRANSFORMING_XS','sales','manual__2027-01-02T15:24:14.282708+00:00','load','','','heuristic',-1,1,1.79890346170467972755e+09,1.79890346181090545654e+09,602.25,2.02090740203857421875e-02,1.02049090862274169922e+01,2.83469696839650300846e-03,0.5000005,'{"rate": 1.0, "tail": 60, "query_ids": ["d4e5dc79-2322-4999-87ba-6c797174fddb"], "conn_id": "snowflake_default", "tab": "01a2d700-5b14-7e89-b02e-098fda525e19:1", "busy": [[1798903461.7062752, 1798903461.7264843]], "size": 1, "sessions": [1798903446768366]}');
INSERT INTO "dex_entries" VALUES(3,'top_up','success','','','','','','','','','','unknown',-1,0,1.79890346259847569466e+09,1.79890346259847569466e+09,0.0,0.0,0.0,0.0,NULL,'{"budget": "budget.session_ceiling", "total": "day:2027-01-02", "amount": "10 min", "spend": [600.0, 0], "who": "root", "why": "month end"}');
CREATE TABLE dex_limits (
	dag_id TEXT NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (dag_id)
);
INSERT INTO "dex_limits" VALUES('sales',1.79890346192206668854e+09,'{"budgets":[{"name":"budget.session_ceiling","limit":{"value":5000.0,"unit":"seconds","price":null,"key":""},"total":"day:2027-01-02","dags":["*"],"resets":1798934400.0,"topped_up":0.0},{"name":"budgets.sales","limit":{"value":50.0,"unit":"credits","price":null,"key":""},"total":"month:2027-01-01@Europe/Berlin","dags":["sales"],"resets":1801436400.0,"topped_up":0.0}],"price":null,"teams":{}}');
CREATE TABLE dex_needs (
	dag_id TEXT NOT NULL, 
	task_id TEXT NOT NULL, 
	conn_id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	value TEXT NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	PRIMARY KEY (dag_id, task_id, conn_id, kind, value)
)
 WITHOUT ROWID

;
INSERT INTO "dex_needs" VALUES('sales','again','snowflake_default','labels','[[], ["airflow"]]',1.79890346250922417641e+09);
INSERT INTO "dex_needs" VALUES('sales','again','snowflake_default','source','ANALYTICS.PUBLIC.ORDERS',1.79890346250922417641e+09);
INSERT INTO "dex_needs" VALUES('sales','load','snowflake_default','labels','[[], ["airflow"]]',1.79890346192229890823e+09);
INSERT INTO "dex_needs" VALUES('sales','load','snowflake_default','source','ANALYTICS.PUBLIC.ORDERS',1.79890346192229890823e+09);
INSERT INTO "dex_needs" VALUES('sales','load','snowflake_default','warehouse','TRANSFORMING_XS',1.79890346192229890823e+09);
CREATE TABLE dex_profiles (
	account TEXT NOT NULL, 
	relation TEXT NOT NULL, 
	taken_at DOUBLE NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (account, relation)
);
INSERT INTO "dex_profiles" VALUES('AWS_US_WEST_2.SANDBOX1','ANALYTICS.PUBLIC.ORDERS as TRANSFORMER',1.79890345100711417198e+09,'{"format":1,"relation":[["ANALYTICS","PUBLIC","ORDERS"],"TABLE",2,5,"1798903449.243",[["ID","NUMBER(38,0)",true],["STATUS","VARCHAR(16777216)",true]]],"sample_percent":null,"stamp":"2d12955d793e15e695b88f30ac2eeb47","columns":{"ID":[2,2,2,null,null,false,true],"STATUS":[2,2,2,null,null,false,false]},"counts":[[["ID"],[2,2]]]}');
CREATE TABLE dex_resizes (
	place TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (place)
);
INSERT INTO "dex_resizes" VALUES('AWS_US_WEST_2.SANDBOX1/TRANSFORMING_XS','{"original": 1, "sizes": {"sales/run_1/rebuild": 4}}');
CREATE TABLE dex_reuse_days (
	day INTEGER NOT NULL, 
	dag_id TEXT NOT NULL, 
	task_id TEXT NOT NULL, 
	model TEXT NOT NULL, 
	warehouse TEXT NOT NULL, 
	builds DOUBLE NOT NULL, 
	seconds DOUBLE NOT NULL, 
	credits DOUBLE NOT NULL, 
	PRIMARY KEY (day, dag_id, task_id, model, warehouse)
)
 WITHOUT ROWID

;
INSERT INTO "dex_reuse_days" VALUES(20820,'sales','again','','TRANSFORMING_XS',1.0,2.02090740203857421875e-02,5.61363167232937261151e-06);
CREATE TABLE dex_reuses (
	id INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	dag_id TEXT NOT NULL, 
	task_id TEXT NOT NULL, 
	model TEXT NOT NULL, 
	warehouse TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	map_index INTEGER NOT NULL, 
	builds DOUBLE NOT NULL, 
	seconds DOUBLE NOT NULL, 
	credits DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "dex_reuses" VALUES(1,1.79890346243382906914e+09,'sales','again','','TRANSFORMING_XS','manual__2027-01-02T15:24:14.282708+00:00',-1,1.0,2.02090740203857421875e-02,5.61363167232937261151e-06);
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
INSERT INTO "dex_samples" VALUES(1,'AWS_US_WEST_2.SANDBOX1','a47bef3dd344ce6b','664bd47912e7e133','',1,5,2.39603519439697265625e-02,1.79890345152157521248e+09,0,0);
INSERT INTO "dex_samples" VALUES(2,'AWS_US_WEST_2.SANDBOX1','d8c3413b6c714894','9507a67a03bf663e','',1,5,5.06274700164794921875e-02,1.7989034514531955719e+09,0,0);
INSERT INTO "dex_samples" VALUES(3,'AWS_US_WEST_2.SANDBOX1','d4ead4fff2e3ee4e','172759673b970af0','',1,5,2.02090740203857421875e-02,1.79890346172648429871e+09,1,0);
CREATE TABLE dex_schema_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT dex_schema_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "dex_schema_version" VALUES('0006');
CREATE TABLE dex_shares (
	level INTEGER NOT NULL, 
	day INTEGER NOT NULL, 
	dag_id TEXT NOT NULL, 
	task_id TEXT NOT NULL, 
	model TEXT NOT NULL, 
	warehouse TEXT NOT NULL, 
	busy_seconds DOUBLE NOT NULL, 
	busy_credits DOUBLE NOT NULL, 
	idle_seconds DOUBLE NOT NULL, 
	idle_credits DOUBLE NOT NULL, 
	charged_credits DOUBLE NOT NULL, 
	statement_seconds DOUBLE NOT NULL, 
	estimated_seconds DOUBLE NOT NULL, 
	estimated_actual DOUBLE NOT NULL, 
	PRIMARY KEY (level, day, dag_id, task_id, model, warehouse)
)
 WITHOUT ROWID

;
INSERT INTO "dex_shares" VALUES(0,20820,'','','','TRANSFORMING_XS',1.19007110595703125e-01,3.30575307210286464658e-05,5.99772851827503288291e+01,1.66603569952084237804e-02,1.66934931278228775031e-02,7.458782196044921875e-02,1.0000001,7.458782196044921875e-02);
INSERT INTO "dex_shares" VALUES(0,20820,'sales','','','TRANSFORMING_XS',2.02090740203857421875e-02,5.61363167232937430558e-06,1.01849829790233545879e+01,2.82916193861759918474e-03,2.83469696839650300846e-03,2.02090740203857421875e-02,0.5000005,2.02090740203857421875e-02);
INSERT INTO "dex_shares" VALUES(1,20820,'','','','TRANSFORMING_XS',1.19007110595703125e-01,3.30575307210286464658e-05,5.99772851827503288291e+01,1.66603569952084237804e-02,1.66934931278228775031e-02,7.458782196044921875e-02,1.0000001,7.458782196044921875e-02);
INSERT INTO "dex_shares" VALUES(1,20820,'sales','load','','TRANSFORMING_XS',2.02090740203857421875e-02,5.61363167232937430558e-06,1.01849829790233545879e+01,2.82916193861759918474e-03,2.83469696839650300846e-03,2.02090740203857421875e-02,0.5000005,2.02090740203857421875e-02);
INSERT INTO "dex_shares" VALUES(2,20818,'','','','TRANSFORMING_XS',1.19007110595703125e-01,3.30575307210286464658e-05,5.99772851827503288291e+01,1.66603569952084237804e-02,1.66934931278228775031e-02,7.458782196044921875e-02,1.0000001,7.458782196044921875e-02);
INSERT INTO "dex_shares" VALUES(2,20818,'sales','load','','TRANSFORMING_XS',2.02090740203857421875e-02,5.61363167232937430558e-06,1.01849829790233545879e+01,2.82916193861759918474e-03,2.83469696839650300846e-03,2.02090740203857421875e-02,0.5000005,2.02090740203857421875e-02);
CREATE TABLE dex_timelines (
	place TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (place)
);
INSERT INTO "dex_timelines" VALUES('AWS_US_WEST_2.SANDBOX1/TRANSFORMING_XS','{"latest":{"at":1798903461.7893329,"terms":{"rate":1.0,"tail":60,"clusters":1,"min_clusters":1,"per_query":false},"up":true,"busy":false,"clusters":1,"resumed_on":1798903451.425,"updated_on":1798903451.425,"size":1,"statements":0,"extra_clusters":0,"scale_in":120.0,"accelerated":false,"resuming":false,"queued":0},"levels":[[1798903451.1987936,1.0,1]],"cycles":[{"resumed":1798903451.425,"seen":1798903461.7893329,"ended":null,"woken":true,"paid":[[1798903451.425,1798903521.7264843]],"presumed":{},"prepaid":[],"covered":{},"payers":[["75d9f4cc2b1e4c33b8a5d189efcdfccd",1798903511.5215752],["0403e999e11044a2bf984b3db721838e",1798903521.7264843]],"tail_paid":true,"overrun":0.0,"up_at":1798903461.7893329,"busy_until":1798903461.7264843,"used_until":0.0,"resuming_at":null,"others_until":0.0,"others_since":0.0}],"scales_in":0,"ended":[[1798903461.7264843,1]],"suspend_announced":0.0,"unbilled":{"seconds":0.0,"credits":0.0}}');
INSERT INTO "dex_timelines" VALUES('AWS_US_WEST_2.SANDBOX1/TRANSFORMING_XL','{"latest":{"at":1798903462.9753761,"terms":{"rate":16.0,"tail":60,"clusters":1,"min_clusters":1,"per_query":false},"up":false,"busy":false,"clusters":1,"resumed_on":0.0,"updated_on":1798903449.117,"size":16,"statements":0,"extra_clusters":0,"scale_in":120.0,"accelerated":false,"resuming":false,"queued":0},"levels":[[1798903462.9753761,16.0,1]],"cycles":[{"resumed":0.0,"seen":1798903462.9753761,"ended":1798903462.9753761,"woken":false,"paid":[],"presumed":{},"prepaid":[],"covered":{},"payers":[],"tail_paid":false,"overrun":0.0,"up_at":0.0,"busy_until":0.0,"used_until":0.0,"resuming_at":null,"others_until":0.0,"others_since":0.0}],"scales_in":0,"ended":[],"suspend_announced":0.0,"unbilled":{"seconds":0.0,"credits":0.0}}');
INSERT INTO "dex_timelines" VALUES('AWS_US_WEST_2.SANDBOX1/LOADING','{"latest":{"at":1798903464.0012991,"terms":{"rate":1.0,"tail":60,"clusters":1,"min_clusters":1,"per_query":false},"up":false,"busy":false,"clusters":1,"resumed_on":null,"updated_on":null,"size":1,"statements":null,"extra_clusters":0,"scale_in":120.0,"accelerated":false,"resuming":false,"queued":0},"levels":[[1798903464.0012991,1.0,1]],"cycles":[],"scales_in":0,"ended":[],"suspend_announced":0.0,"unbilled":{"seconds":0.0,"credits":0.0}}');
CREATE TABLE dex_totals (
	total TEXT NOT NULL, 
	dag_id TEXT NOT NULL, 
	seconds DOUBLE NOT NULL, 
	credits DOUBLE NOT NULL, 
	PRIMARY KEY (total, dag_id)
);
INSERT INTO "dex_totals" VALUES('day:2027-01-02','',6.00965752601623535156e+01,1.66934931278228775031e-02);
INSERT INTO "dex_totals" VALUES('week:2026-12-28','',6.00965752601623535156e+01,1.66934931278228775031e-02);
INSERT INTO "dex_totals" VALUES('month:2027-01-01','',6.00965752601623535156e+01,1.66934931278228775031e-02);
INSERT INTO "dex_totals" VALUES('own:b32688f30e2342469304410582fe0e03','',6.00965752601623535156e+01,1.66934931278228775031e-02);
INSERT INTO "dex_totals" VALUES('zones','Europe/Berlin',0.0,0.0);
INSERT INTO "dex_totals" VALUES('day:2027-01-02@Europe/Berlin','',6.00965752601623535156e+01,1.66934931278228775031e-02);
INSERT INTO "dex_totals" VALUES('week:2026-12-28@Europe/Berlin','',6.00965752601623535156e+01,1.66934931278228775031e-02);
INSERT INTO "dex_totals" VALUES('month:2027-01-01@Europe/Berlin','',6.00965752601623535156e+01,1.66934931278228775031e-02);
INSERT INTO "dex_totals" VALUES('day:2027-01-02','sales',1.02049090862274169922e+01,2.83469696839650300846e-03);
INSERT INTO "dex_totals" VALUES('week:2026-12-28','sales',1.02049090862274169922e+01,2.83469696839650300846e-03);
INSERT INTO "dex_totals" VALUES('month:2027-01-01','sales',1.02049090862274169922e+01,2.83469696839650300846e-03);
INSERT INTO "dex_totals" VALUES('day:2027-01-02@Europe/Berlin','sales',1.02049090862274169922e+01,2.83469696839650300846e-03);
INSERT INTO "dex_totals" VALUES('week:2026-12-28@Europe/Berlin','sales',1.02049090862274169922e+01,2.83469696839650300846e-03);
INSERT INTO "dex_totals" VALUES('month:2027-01-01@Europe/Berlin','sales',1.02049090862274169922e+01,2.83469696839650300846e-03);
INSERT INTO "dex_totals" VALUES('run:sales:manual__2027-01-02T15:24:14.282708+00:00','sales',1.02049090862274169922e+01,2.83469696839650300846e-03);
INSERT INTO "dex_totals" VALUES('added:budget.session_ceiling/day:2027-01-02','',600.0,0.0);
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
	usual_credits DOUBLE NOT NULL, usual_at DOUBLE DEFAULT '0' NOT NULL, 
	PRIMARY KEY (dag_id, task_id, node, map_index)
);
INSERT INTO "dex_trends" VALUES('sales','load','',-1,'manual__2027-01-02T15:24:14.282708+00:00',1,1,1.79890346170467972755e+09,2.02090740203857421875e-02,5.61363167232937261151e-06,0.0,0.0,1.79890346170467972755e+09);
CREATE TABLE dex_windows (
	id TEXT NOT NULL, 
	body TEXT NOT NULL, outline TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "dex_windows" VALUES('1518e6725ff3463a8dabb58109b42f82','{"id":"1518e6725ff3463a8dabb58109b42f82","work":{"dag_id":"","run_id":"","task_id":"","map_index":-1,"try_number":0,"node":"","own_total":""},"account":"AWS_US_WEST_2.SANDBOX1","warehouse":"TRANSFORMING_XL","opened":1798903463.0012991,"deadline":1798904065.2512991,"terms":{"rate":16.0,"tail":60,"clusters":1,"min_clusters":1,"per_query":false},"budgets":[{"name":"budget.session_ceiling","limit":{"value":5000.0,"unit":"seconds","price":null,"key":""},"total":"day:2027-01-02","dags":["*"],"resets":1798934400.0,"topped_up":0.0}],"may_wake":true,"joined":null,"sessions":[1798903446768371],"joined_others":false,"lease_until":1798903523.0012991,"renewed":1798903463.0012991,"query_ids":[],"aborts_detached":true,"being_ended":false,"only_observed":false,"has_entries":false,"query_seconds":0.0,"queries":1}','["1518e6725ff3463a8dabb58109b42f82","AWS_US_WEST_2.SANDBOX1/TRANSFORMING_XL","","","",1798903463.0012991,1798904065.2512991,1798903523.0012991,1798903763.0012991,1798904065.2512991,true,[16.0,60,1,1,false],1798903463.0012991,0.0,1]');
INSERT INTO "dex_windows" VALUES('0f6c1b7e52d94a3c8e41a7d05b9c2e68','{"id":"0f6c1b7e52d94a3c8e41a7d05b9c2e68","work":{"dag_id":"sales","run_id":"run_1","task_id":"in_pod","map_index":-1,"try_number":1,"node":"","own_total":""},"account":"AWS_US_WEST_2.SANDBOX1","warehouse":"LOADING","opened":1798903464.0012991,"deadline":1798904364.0012991,"terms":{"rate":1.0,"tail":60,"clusters":1,"min_clusters":1,"per_query":false},"budgets":[{"name":"budget.session_ceiling","limit":{"value":5000.0,"unit":"seconds","price":null,"key":""},"total":"day:2027-01-02","dags":["*"],"resets":1798934400.0,"topped_up":0.0}],"may_wake":true,"joined":null,"sessions":[],"joined_others":false,"lease_until":null,"renewed":1798903463.0012991,"query_ids":[],"aborts_detached":false,"being_ended":false,"only_observed":false,"has_entries":false,"query_seconds":0.0,"queries":1}','["0f6c1b7e52d94a3c8e41a7d05b9c2e68","AWS_US_WEST_2.SANDBOX1/LOADING","sales","run:sales:run_1","",1798903464.0012991,1798904364.0012991,null,1798904364.0012991,1798904364.0012991,true,[1.0,60,1,1,false],1798903463.0012991,0.0,1]');
CREATE INDEX dex_entries_window ON dex_entries (window_id);
CREATE INDEX dex_entries_task ON dex_entries (dag_id, run_id, task_id, map_index);
CREATE INDEX dex_entries_opened ON dex_entries (opened_at);
CREATE INDEX dex_entries_kind ON dex_entries (kind, opened_at);
CREATE INDEX dex_entries_history ON dex_entries (dag_id, task_id, opened_at);
CREATE INDEX dex_samples_fingerprint ON dex_samples (account, fingerprint, at);
CREATE INDEX dex_samples_node ON dex_samples (account, node, at);
CREATE INDEX dex_builds_node ON dex_builds (account, node);
CREATE INDEX dex_reuses_at ON dex_reuses (at);
CREATE INDEX dex_reuses_run ON dex_reuses (dag_id, run_id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('dex_entries',3);
COMMIT;

-- What commit 25daec0 stores after five documents and three keys of each other sequence. The last two
-- documents were deleted, so their counters are above the table. Workers from 8 on are left out.
BEGIN TRANSACTION;
CREATE TABLE `documents` (`id` integer,`tenant_id` integer,`project` text,`path` text,`issued_at` datetime,`bounded` integer,`by_tenant` integer,`by_path` integer,`by_day` text,`strided` integer,`ticket` integer,`gapless` integer,`gapless_by_tenant` integer,`gapless_by_project` text,`gapless_by_year` text,PRIMARY KEY (`id`));
INSERT INTO "documents" VALUES(1,7,'WEB','long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/','2026-05-03 12:00:00+00:00',1,1,1,'20260503-0001',1,1,1,1,'WEB-1','INV-2026-000001');
INSERT INTO "documents" VALUES(2,8,'API','a b/c','2025-05-03 12:00:00+00:00',2,1,1,'20250503-0001',6,2,2,1,'API-1','INV-2025-000001');
INSERT INTO "documents" VALUES(3,7,'WEB','long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/','2026-05-03 12:00:00+00:00',3,2,2,'20260503-0002',11,3,3,2,'WEB-2','INV-2026-000002');
CREATE TABLE "idgen_counters" (
  name VARCHAR(128) NOT NULL PRIMARY KEY,
  last_number BIGINT NOT NULL
);
INSERT INTO "idgen_counters" VALUES('document',5);
INSERT INTO "idgen_counters" VALUES('project,scope=WEB',3);
INSERT INTO "idgen_counters" VALUES('tenant,scope=7',3);
INSERT INTO "idgen_counters" VALUES('year,period=2026,scope=7',3);
INSERT INTO "idgen_counters" VALUES('project,scope=API',2);
INSERT INTO "idgen_counters" VALUES('tenant,scope=8',2);
INSERT INTO "idgen_counters" VALUES('year,period=2025,scope=8',2);
CREATE TABLE "idgen_segments" (
  biz_type VARCHAR(128) NOT NULL PRIMARY KEY,
  max_id BIGINT NOT NULL DEFAULT 0,
  step BIGINT NOT NULL DEFAULT 1,
  version BIGINT NOT NULL DEFAULT 0,
  place VARCHAR(64) NOT NULL DEFAULT '',
  incarnation VARCHAR(64) NOT NULL DEFAULT '',
  margin BIGINT NOT NULL DEFAULT 0,
  narrow INT NOT NULL DEFAULT 0
);
INSERT INTO "idgen_segments" VALUES('document',5,1,8,'1/1','sqlite',1024,0);
INSERT INTO "idgen_segments" VALUES('bounded',5,1,8,'1/1','sqlite',0,1021474800);
INSERT INTO "idgen_segments" VALUES('strided',25,1,8,'1/5','sqlite',8192,0);
INSERT INTO "idgen_segments" VALUES('ticket:document',5,1,8,'1/1','sqlite',1024,0);
INSERT INTO "idgen_segments" VALUES('tenant,scope=7',3,1,6,'1/1','sqlite',0,699999900);
INSERT INTO "idgen_segments" VALUES('path,scope=#db52333f5c37e819e0b2cf2a5a3ba787',3,1,6,'1/1','sqlite',0,699999900);
INSERT INTO "idgen_segments" VALUES('day,period=2026-05-03',3,1,6,'1/1','sqlite',0,499990000);
INSERT INTO "idgen_segments" VALUES('tenant,scope=8',2,1,5,'1/1','sqlite',0,699999900);
INSERT INTO "idgen_segments" VALUES('path,scope=a+b%2Fc',2,1,5,'1/1','sqlite',0,699999900);
INSERT INTO "idgen_segments" VALUES('day,period=2025-05-03',2,1,5,'1/1','sqlite',0,499990000);
INSERT INTO "idgen_segments" VALUES('order',3,1000,5,'1/1','sqlite',1048576,0);
INSERT INTO "idgen_segments" VALUES('ticket:order',3,1,4,'1/1','sqlite',4096,0);
INSERT INTO "idgen_segments" VALUES('spaced',15,1000,5,'1/5','sqlite',8388608,0);
INSERT INTO "idgen_segments" VALUES('small',3,1,4,'1/1','sqlite',0,1021474800);
CREATE TABLE "idgen_workers" (
  worker INT NOT NULL PRIMARY KEY,
  leased_until BIGINT NOT NULL,
  aside_until BIGINT NOT NULL DEFAULT 0,
  epoch BIGINT NOT NULL,
  incarnation VARCHAR(64) NOT NULL
);
INSERT INTO "idgen_workers" VALUES(0,95244773545,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(1,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(2,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(3,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(4,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(5,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(6,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(7,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(-3,0,0,1704067200000,'time:41x1ms worker:10 sequence:12');
INSERT INTO "idgen_workers" VALUES(-2,0,0,1704067200000,'0 0 /');
INSERT INTO "idgen_workers" VALUES(-1,0,0,1704067200000,'sqlite');
COMMIT;

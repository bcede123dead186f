-- What commit edfde01 stores after a few keys of each strategy. Workers from 8 on are left out.
BEGIN TRANSACTION;
CREATE TABLE "idgen_segments" (biz_type VARCHAR(128) NOT NULL PRIMARY KEY, max_id BIGINT NOT NULL DEFAULT 0, step BIGINT NOT NULL DEFAULT 1, version BIGINT NOT NULL DEFAULT 0, place VARCHAR(64) NOT NULL DEFAULT '', incarnation VARCHAR(64) NOT NULL DEFAULT '', margin BIGINT NOT NULL DEFAULT 0, narrow INT NOT NULL DEFAULT 0);
INSERT INTO "idgen_segments" VALUES('order',1000,1000,4,'1/1','sqlite',1048576,0);
INSERT INTO "idgen_segments" VALUES('ticket:order',3,1,6,'1/1','sqlite',1024,0);
INSERT INTO "idgen_segments" VALUES('spaced',5000,1000,4,'1/5','sqlite',8388608,0);
INSERT INTO "idgen_segments" VALUES('small',1000,1000,4,'1/1','sqlite',1048576,1);
CREATE TABLE "idgen_workers" (worker INT NOT NULL PRIMARY KEY, leased_until BIGINT NOT NULL, aside_until BIGINT NOT NULL DEFAULT 0, epoch BIGINT NOT NULL, incarnation VARCHAR(64) NOT NULL);
INSERT INTO "idgen_workers" VALUES(0,94995452031,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(1,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(2,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(3,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(4,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(5,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(6,0,0,1704067200000,'sqlite');
INSERT INTO "idgen_workers" VALUES(7,0,0,1704067200000,'sqlite');
COMMIT;

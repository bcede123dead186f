-- What commit 25daec0 stores after five documents and three keys of each other sequence. The last two
-- documents were deleted, so their counters are above the table. Workers from 8 on are left out.
CREATE TABLE `documents` (
  `id` bigint NOT NULL,
  `tenant_id` bigint DEFAULT NULL,
  `project` varchar(20) DEFAULT NULL,
  `path` varchar(200) DEFAULT NULL,
  `issued_at` datetime(3) DEFAULT NULL,
  `bounded` int DEFAULT NULL,
  `by_tenant` bigint DEFAULT NULL,
  `by_path` bigint DEFAULT NULL,
  `by_day` varchar(20) DEFAULT NULL,
  `strided` bigint DEFAULT NULL,
  `ticket` bigint DEFAULT NULL,
  `gapless` bigint DEFAULT NULL,
  `gapless_by_tenant` bigint DEFAULT NULL,
  `gapless_by_project` varchar(40) DEFAULT NULL,
  `gapless_by_year` varchar(20) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb3;
INSERT INTO `documents` VALUES (1,7,'WEB','long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/','2026-05-03 12:00:00.000',1,1,1,'20260503-0001',1,1,1,1,'WEB-1','INV-2026-000001');
INSERT INTO `documents` VALUES (2,8,'API','a b/c','2025-05-03 12:00:00.000',2,1,1,'20250503-0001',6,2,2,1,'API-1','INV-2025-000001');
INSERT INTO `documents` VALUES (3,7,'WEB','long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/','2026-05-03 12:00:00.000',3,2,2,'20260503-0002',11,3,3,2,'WEB-2','INV-2026-000002');
CREATE TABLE `idgen_counters` (
  `name` varchar(128) COLLATE utf8mb4_bin NOT NULL,
  `last_number` bigint NOT NULL,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `idgen_counters` VALUES ('document',5);
INSERT INTO `idgen_counters` VALUES ('project,scope=API',2);
INSERT INTO `idgen_counters` VALUES ('project,scope=WEB',3);
INSERT INTO `idgen_counters` VALUES ('tenant,scope=7',3);
INSERT INTO `idgen_counters` VALUES ('tenant,scope=8',2);
INSERT INTO `idgen_counters` VALUES ('year,period=2025,scope=8',2);
INSERT INTO `idgen_counters` VALUES ('year,period=2026,scope=7',3);
CREATE TABLE `idgen_segments` (
  `biz_type` varchar(128) COLLATE utf8mb4_bin NOT NULL,
  `max_id` bigint NOT NULL DEFAULT '0',
  `step` bigint NOT NULL DEFAULT '1',
  `version` bigint NOT NULL DEFAULT '0',
  `place` varchar(64) COLLATE utf8mb4_bin NOT NULL DEFAULT '',
  `incarnation` varchar(64) COLLATE utf8mb4_bin NOT NULL DEFAULT '',
  `margin` bigint NOT NULL DEFAULT '0',
  `narrow` int NOT NULL DEFAULT '0',
  PRIMARY KEY (`biz_type`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `idgen_segments` VALUES ('bounded',5,1000,5,'1/1','11001:1071246168680',0,1021474800);
INSERT INTO `idgen_segments` VALUES ('day,period=2025-05-03',2,1,2,'1/1','11001:1071246168680',0,499990000);
INSERT INTO `idgen_segments` VALUES ('day,period=2026-05-03',3,1,3,'1/1','11001:1071246168680',0,499990000);
INSERT INTO `idgen_segments` VALUES ('document',5,1000,5,'1/1','11001:1071246168680',1048576,0);
INSERT INTO `idgen_segments` VALUES ('order',3,1000,5,'1/1','11001:1071246168680',1048576,0);
INSERT INTO `idgen_segments` VALUES ('path,scope=#db52333f5c37e819e0b2cf2a5a3ba787',3,1,3,'1/1','11001:1071246168680',0,699999900);
INSERT INTO `idgen_segments` VALUES ('path,scope=a+b%2Fc',2,1,2,'1/1','11001:1071246168680',0,699999900);
INSERT INTO `idgen_segments` VALUES ('small',3,1000,5,'1/1','11001:1071246168680',0,1021474800);
INSERT INTO `idgen_segments` VALUES ('spaced',15,1000,5,'1/5','11001:1071246168680',8388608,0);
INSERT INTO `idgen_segments` VALUES ('strided',25,1000,5,'1/5','11001:1071246168680',8388608,0);
INSERT INTO `idgen_segments` VALUES ('table=bounded',0,1,0,'','1799311977 1066 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=day,period=2025-05-03',0,1,0,'','1799311977 1066 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=day,period=2026-05-03',0,1,0,'','1799311977 1066 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=document',0,1,0,'','1799311977 1066 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=order',0,1,0,'','1799311977 1066 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=path,scope=#db52333f5c37e819e0b2cf2a5a3ba787',0,1,0,'','1799311977 1066 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=path,scope=a+b%2Fc',0,1,0,'','1799311977 1066 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=small',0,1,0,'','1799311977 1066 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=spaced',0,1,0,'','1799311977 1066 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=strided',0,1,0,'','1799311977 1066 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=tenant,scope=7',0,1,0,'','1799311977 1066 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=tenant,scope=8',0,1,0,'','1799311977 1066 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=ticket:document',0,1,0,'','1799311977 1067 /',0,0);
INSERT INTO `idgen_segments` VALUES ('table=ticket:order',0,1,0,'','1799311977 1068 /',0,0);
INSERT INTO `idgen_segments` VALUES ('tenant,scope=7',3,1,3,'1/1','11001:1071246168680',0,699999900);
INSERT INTO `idgen_segments` VALUES ('tenant,scope=8',2,1,2,'1/1','11001:1071246168680',0,699999900);
INSERT INTO `idgen_segments` VALUES ('ticket:document',0,1,3,'1/1','11001:1071246168680',1024,0);
INSERT INTO `idgen_segments` VALUES ('ticket:order',0,1,3,'1/1','11001:1071246168680',4096,0);
CREATE TABLE `idgen_ticket_document` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `title` varchar(128) COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`id`),
  UNIQUE KEY `title` (`title`)
) ENGINE=InnoDB AUTO_INCREMENT=6 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `idgen_ticket_document` VALUES (5,'ticket:document');
CREATE TABLE `idgen_ticket_order` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `title` varchar(128) COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`id`),
  UNIQUE KEY `title` (`title`)
) ENGINE=InnoDB AUTO_INCREMENT=4 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `idgen_ticket_order` VALUES (3,'ticket:order');
CREATE TABLE `idgen_workers` (
  `worker` int NOT NULL,
  `leased_until` bigint NOT NULL,
  `aside_until` bigint NOT NULL DEFAULT '0',
  `epoch` bigint NOT NULL,
  `incarnation` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`worker`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `idgen_workers` VALUES (-3,0,0,1704067200000,'time:41x1ms worker:10 sequence:12');
INSERT INTO `idgen_workers` VALUES (-2,0,0,1704067200000,'1799311977 1069 /');
INSERT INTO `idgen_workers` VALUES (-1,0,0,1704067200000,'11001:1071246168680');
INSERT INTO `idgen_workers` VALUES (0,95244777664,0,1704067200000,'11001:1071246168680');
INSERT INTO `idgen_workers` VALUES (1,0,0,1704067200000,'11001:1071246168680');
INSERT INTO `idgen_workers` VALUES (2,0,0,1704067200000,'11001:1071246168680');
INSERT INTO `idgen_workers` VALUES (3,0,0,1704067200000,'11001:1071246168680');
INSERT INTO `idgen_workers` VALUES (4,0,0,1704067200000,'11001:1071246168680');
INSERT INTO `idgen_workers` VALUES (5,0,0,1704067200000,'11001:1071246168680');
INSERT INTO `idgen_workers` VALUES (6,0,0,1704067200000,'11001:1071246168680');
INSERT INTO `idgen_workers` VALUES (7,0,0,1704067200000,'11001:1071246168680');

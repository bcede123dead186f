-- What commit edfde01 stores after a few keys of each strategy. Workers from 8 on are left out.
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
INSERT INTO `idgen_segments` VALUES ('order',1000,1000,4,'1/1','11501:1019706311802',1048576,0);
INSERT INTO `idgen_segments` VALUES ('small',1000,1000,4,'1/1','11501:1019706311802',1048576,1);
INSERT INTO `idgen_segments` VALUES ('spaced',5000,1000,4,'1/5','11501:1019706311802',8388608,0);
INSERT INTO `idgen_segments` VALUES ('ticket:order',0,1,3,'1/1','11501:1019706311802',1024,0);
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
INSERT INTO `idgen_workers` VALUES (0,94995451035,0,1704067200000,'11501:1019706311802');
INSERT INTO `idgen_workers` VALUES (1,0,0,1704067200000,'11501:1019706311802');
INSERT INTO `idgen_workers` VALUES (2,0,0,1704067200000,'11501:1019706311802');
INSERT INTO `idgen_workers` VALUES (3,0,0,1704067200000,'11501:1019706311802');
INSERT INTO `idgen_workers` VALUES (4,0,0,1704067200000,'11501:1019706311802');
INSERT INTO `idgen_workers` VALUES (5,0,0,1704067200000,'11501:1019706311802');
INSERT INTO `idgen_workers` VALUES (6,0,0,1704067200000,'11501:1019706311802');
INSERT INTO `idgen_workers` VALUES (7,0,0,1704067200000,'11501:1019706311802');

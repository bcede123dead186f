-- What commit 25daec0 stores after five documents and three keys of each other sequence. The last two
-- documents were deleted, so their counters are above the table. Workers from 8 on are left out.
CREATE TABLE public.documents (
    id bigint NOT NULL,
    tenant_id bigint,
    project character varying(20),
    path character varying(200),
    issued_at timestamp with time zone,
    bounded integer,
    by_tenant bigint,
    by_path bigint,
    by_day character varying(20),
    strided bigint,
    ticket bigint,
    gapless bigint,
    gapless_by_tenant bigint,
    gapless_by_project character varying(40),
    gapless_by_year character varying(20)
);
CREATE TABLE public.idgen_counters (
    name character varying(128) NOT NULL,
    last_number bigint NOT NULL
);
CREATE TABLE public.idgen_segments (
    biz_type character varying(128) NOT NULL,
    max_id bigint DEFAULT 0 NOT NULL,
    step bigint DEFAULT 1 NOT NULL,
    version bigint DEFAULT 0 NOT NULL,
    place character varying(64) DEFAULT ''::character varying NOT NULL,
    incarnation character varying(64) DEFAULT ''::character varying NOT NULL,
    margin bigint DEFAULT 0 NOT NULL,
    narrow integer DEFAULT 0 NOT NULL
);
CREATE TABLE public.idgen_workers (
    worker integer NOT NULL,
    leased_until bigint NOT NULL,
    aside_until bigint DEFAULT 0 NOT NULL,
    epoch bigint NOT NULL,
    incarnation character varying(64) NOT NULL
);
INSERT INTO public.documents VALUES (1, 7, 'WEB', 'long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/', '2026-05-03 12:00:00+00', 1, 1, 1, '20260503-0001', 1, 1, 1, 1, 'WEB-1', 'INV-2026-000001');
INSERT INTO public.documents VALUES (2, 8, 'API', 'a b/c', '2025-05-03 12:00:00+00', 2, 1, 1, '20250503-0001', 6, 2, 2, 1, 'API-1', 'INV-2025-000001');
INSERT INTO public.documents VALUES (3, 7, 'WEB', 'long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/long/', '2026-05-03 12:00:00+00', 3, 2, 2, '20260503-0002', 11, 3, 3, 2, 'WEB-2', 'INV-2026-000002');
INSERT INTO public.idgen_counters VALUES ('project,scope=API', 2);
INSERT INTO public.idgen_counters VALUES ('tenant,scope=8', 2);
INSERT INTO public.idgen_counters VALUES ('year,period=2025,scope=8', 2);
INSERT INTO public.idgen_counters VALUES ('document', 5);
INSERT INTO public.idgen_counters VALUES ('project,scope=WEB', 3);
INSERT INTO public.idgen_counters VALUES ('tenant,scope=7', 3);
INSERT INTO public.idgen_counters VALUES ('year,period=2026,scope=7', 3);
INSERT INTO public.idgen_segments VALUES ('table=ticket:order', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('table=document', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('ticket:order', 3, 1, 4, '1/1', '1799311978.895666', 4096, 0);
INSERT INTO public.idgen_segments VALUES ('table=bounded', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('table=strided', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('table=spaced', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('table=ticket:document', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('table=tenant,scope=7', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('table=path,scope=#db52333f5c37e819e0b2cf2a5a3ba787', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('table=small', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('table=day,period=2026-05-03', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('table=tenant,scope=8', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('table=path,scope=a+b%2Fc', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('bounded', 5, 1000, 5, '1/1', '1799311978.895666', 0, 1021474800);
INSERT INTO public.idgen_segments VALUES ('table=day,period=2025-05-03', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_segments VALUES ('document', 5, 1000, 5, '1/1', '1799311978.895666', 1048576, 0);
INSERT INTO public.idgen_segments VALUES ('order', 3, 1000, 5, '1/1', '1799311978.895666', 1048576, 0);
INSERT INTO public.idgen_segments VALUES ('small', 3, 1000, 5, '1/1', '1799311978.895666', 0, 1021474800);
INSERT INTO public.idgen_segments VALUES ('spaced', 15, 1000, 5, '1/5', '1799311978.895666', 8388608, 0);
INSERT INTO public.idgen_segments VALUES ('strided', 25, 1000, 5, '1/5', '1799311978.895666', 8388608, 0);
INSERT INTO public.idgen_segments VALUES ('tenant,scope=8', 2, 1, 2, '1/1', '1799311978.895666', 0, 699999900);
INSERT INTO public.idgen_segments VALUES ('path,scope=a+b%2Fc', 2, 1, 2, '1/1', '1799311978.895666', 0, 699999900);
INSERT INTO public.idgen_segments VALUES ('day,period=2025-05-03', 2, 1, 2, '1/1', '1799311978.895666', 0, 499990000);
INSERT INTO public.idgen_segments VALUES ('ticket:document', 5, 1, 8, '1/1', '1799311978.895666', 1024, 0);
INSERT INTO public.idgen_segments VALUES ('tenant,scope=7', 3, 1, 3, '1/1', '1799311978.895666', 0, 699999900);
INSERT INTO public.idgen_segments VALUES ('path,scope=#db52333f5c37e819e0b2cf2a5a3ba787', 3, 1, 3, '1/1', '1799311978.895666', 0, 699999900);
INSERT INTO public.idgen_segments VALUES ('day,period=2026-05-03', 3, 1, 3, '1/1', '1799311978.895666', 0, 499990000);
INSERT INTO public.idgen_segments VALUES ('table=order', 0, 1, 0, '', '0 16395 /', 0, 0);
INSERT INTO public.idgen_workers VALUES (1, 0, 0, 1704067200000, '1799311978.895666');
INSERT INTO public.idgen_workers VALUES (2, 0, 0, 1704067200000, '1799311978.895666');
INSERT INTO public.idgen_workers VALUES (3, 0, 0, 1704067200000, '1799311978.895666');
INSERT INTO public.idgen_workers VALUES (4, 0, 0, 1704067200000, '1799311978.895666');
INSERT INTO public.idgen_workers VALUES (5, 0, 0, 1704067200000, '1799311978.895666');
INSERT INTO public.idgen_workers VALUES (6, 0, 0, 1704067200000, '1799311978.895666');
INSERT INTO public.idgen_workers VALUES (7, 0, 0, 1704067200000, '1799311978.895666');
INSERT INTO public.idgen_workers VALUES (-3, 0, 0, 1704067200000, 'time:41x1ms worker:10 sequence:12');
INSERT INTO public.idgen_workers VALUES (-2, 0, 0, 1704067200000, '0 16407 /');
INSERT INTO public.idgen_workers VALUES (-1, 0, 0, 1704067200000, '1799311978.895666');
INSERT INTO public.idgen_workers VALUES (0, 95244779353, 0, 1704067200000, '1799311978.895666');
ALTER TABLE ONLY public.documents
    ADD CONSTRAINT documents_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.idgen_counters
    ADD CONSTRAINT idgen_counters_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.idgen_segments
    ADD CONSTRAINT idgen_segments_pkey PRIMARY KEY (biz_type);
ALTER TABLE ONLY public.idgen_workers
    ADD CONSTRAINT idgen_workers_pkey PRIMARY KEY (worker);

-- What commit edfde01 stores after a few keys of each strategy. Workers from 8 on are left out.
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
INSERT INTO public.idgen_segments VALUES ('order', 1000, 1000, 4, '1/1', '1799062651.774561', 1048576, 0);
INSERT INTO public.idgen_segments VALUES ('ticket:order', 3, 1, 6, '1/1', '1799062651.774561', 1024, 0);
INSERT INTO public.idgen_segments VALUES ('spaced', 5000, 1000, 4, '1/5', '1799062651.774561', 8388608, 0);
INSERT INTO public.idgen_segments VALUES ('small', 1000, 1000, 4, '1/1', '1799062651.774561', 1048576, 1);
INSERT INTO public.idgen_workers VALUES (1, 0, 0, 1704067200000, '1799062651.774561');
INSERT INTO public.idgen_workers VALUES (2, 0, 0, 1704067200000, '1799062651.774561');
INSERT INTO public.idgen_workers VALUES (3, 0, 0, 1704067200000, '1799062651.774561');
INSERT INTO public.idgen_workers VALUES (4, 0, 0, 1704067200000, '1799062651.774561');
INSERT INTO public.idgen_workers VALUES (5, 0, 0, 1704067200000, '1799062651.774561');
INSERT INTO public.idgen_workers VALUES (6, 0, 0, 1704067200000, '1799062651.774561');
INSERT INTO public.idgen_workers VALUES (7, 0, 0, 1704067200000, '1799062651.774561');
INSERT INTO public.idgen_workers VALUES (0, 94995451898, 0, 1704067200000, '1799062651.774561');
ALTER TABLE ONLY public.idgen_segments
    ADD CONSTRAINT idgen_segments_pkey PRIMARY KEY (biz_type);
ALTER TABLE ONLY public.idgen_workers
    ADD CONSTRAINT idgen_workers_pkey PRIMARY KEY (worker);

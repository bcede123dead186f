package main

import (
	"context"
	"io"

	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

var ctx = context.Background()

type stores struct {
	redis *testenv.Redis
	sql   *testenv.SQL
}

// plugin returns a plugin with all strategies, on a new database.
func (s stores) plugin() *idgen.Plugin {
	meta := s.sql.NewDatabase(&t).Open(&t)
	ids := idgen.New(redisid.New(s.redis.Client), segment.New(meta), ticket.New(meta), snowflake.New(meta))
	t.Cleanup(func() { _ = ids.Close() })
	return ids
}

// database returns a new database with the tables of models. ids may be nil.
func (s stores) database(ids *idgen.Plugin, params string, models ...any) *gorm.DB {
	d := s.sql.NewDatabase(&t)
	dialector := d.Dialector()
	if params != "" {
		dialector = mysql.Open(d.DSN() + params)
	}
	db := testenv.Open(&t, dialector, gorm.Config{CreateBatchSize: s.batchSize()})
	testenv.Pool(&t, db).SetMaxIdleConns(64)
	check(db.AutoMigrate(models...))
	if ids != nil {
		check(db.Use(ids))
	}
	return db
}

// A statement has at most 65,535 placeholders. On MySQL, largeStatements is the parameter that lifts
// this limit. On PostgreSQL, batchSize keeps statements below it.
func (s stores) largeStatements() string {
	if s.sql.Kind == testenv.Postgres {
		return ""
	}
	return "&interpolateParams=true"
}

func (s stores) batchSize() int {
	if s.sql.Kind == testenv.Postgres {
		return 20_000
	}
	return 0
}

func dry(db *gorm.DB) *gorm.DB {
	return db.Session(&gorm.Session{DryRun: true, SkipDefaultTransaction: true})
}

// A variant is a strategy with a mode and a step, under the name "bench". So one model serves all.
type variant struct {
	label  string
	store  string
	mode   string
	step   int64
	layout snowflake.Layout

	strategies.Strategy
}

var variants = []variant{
	{label: "redis", store: "redis", step: 1},
	{label: "redis,step=1000", store: "redis", step: 1000},
	{label: "redis,mode=incr", store: "redis", mode: "incr", step: 1},
	{label: "redis,mode=counter", store: "redis", mode: "counter", step: 1},
	{label: "segment", store: "segment", step: 1000},
	{label: "segment,step=1", store: "segment", step: 1},
	{label: "ticket", store: "ticket", step: 1},
	{label: "snowflake", store: "snowflake", step: 1},
	{label: "snowflake.Sonyflake", store: "snowflake", step: 1, layout: snowflake.Sonyflake},
	{label: "snowflake.JavaScript", store: "snowflake", step: 1, layout: snowflake.JavaScript},
}

// isLayout reports whether the variant differs from another only in its layout.
func (v variant) isLayout() bool { return v.layout.Unit > 0 }

func (variant) Name() string { return "bench" }

func (v variant) Open(spec strategies.Spec) (strategies.Source, error) {
	spec.Mode = v.mode
	source, err := v.Strategy.Open(spec)
	source.Step = v.step
	return source, err
}

func (v variant) Close() error {
	closer, _ := v.Strategy.(io.Closer)
	return closer.Close()
}

// open returns a plugin of the variant on empty stores at these addresses. The caller closes it.
func (s stores) open(v variant, redisAddr, sqlAddr string) *idgen.Plugin {
	s.redis.Do("FLUSHALL")
	s.redis.Do("SET", "icr:default", 0)
	meta := s.sql.NewDatabase(&t).At(sqlAddr).Open(&t)
	switch v.store {
	case "redis":
		v.Strategy = redisid.New(testenv.RedisClient(&t, redisAddr))
	case "segment":
		v.Strategy = segment.New(meta)
	case "ticket":
		v.Strategy = ticket.New(meta)
	default:
		v.Strategy = snowflake.Config{Layout: v.layout}.New(meta)
	}
	return idgen.New(v)
}

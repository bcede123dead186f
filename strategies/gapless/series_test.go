package gapless_test

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

// The tests in this file hold for scopes and dates on both strategies that take them.

func onBoth(t *testing.T, kinds []testenv.Kind, test func(f fixture, strategy string)) {
	for _, strategy := range []string{"gapless", "segment"} {
		t.Run(strategy, func(t *testing.T) { on(t, kinds, func(f fixture) { test(f, strategy) }) })
	}
}

// A model is a struct with a tagged field Number, and the fields Tenant and At.
type model struct{ reflect.Type }

func modelOf[N any](tags string) model {
	return model{reflect.StructOf([]reflect.StructField{
		{Name: "Number", Type: reflect.TypeFor[N](), Tag: reflect.StructTag(tags)},
		{Name: "Tenant", Type: reflect.TypeFor[string](), Tag: `gorm:"size:20"`},
		{Name: "At", Type: reflect.TypeFor[*time.Time]()},
	})}
}

func tagged[N any](tag string) model { return modelOf[N](fmt.Sprintf("idgen:%q", tag)) }

func (m model) zero() any { return reflect.New(m.Type).Interface() }

// create returns the number of a new row. at is in the layout time.DateTime and in UTC, or empty.
func (f fixture) create(m model, table, tenant, at string) string {
	f.Helper()
	row := reflect.New(m.Type)
	if row.Elem().Field(1).SetString(tenant); at != "" {
		row.Elem().Field(2).Set(reflect.ValueOf(f.time(at)))
	}
	f.ok(f.db.Table(table).Create(row.Interface()))
	return fmt.Sprint(row.Elem().Field(0))
}

func (f fixture) time(text string) *time.Time {
	parsed, err := time.Parse(time.DateTime, text)
	require.NoError(f, err)
	return &parsed
}

func TestPeriods(t *testing.T) {
	t.Parallel()
	times := []string{"2026-01-31 10:00:00", "2026-01-31 23:30:00", "2026-02-01 10:00:00", "2027-01-31 10:00:00", "2026-01-31 11:00:00"}
	onBoth(t, []testenv.Kind{testenv.SQLite}, func(f fixture, strategy string) {
		for i, c := range []struct{ options, want string }{
			{"format=<yyyyMMdd>-%d", "[20260131-1 20260131-2 20260201-1 20270131-1 20260131-3]"},
			{"format=%02d/<yy.MM>,zone=Asia/Tokyo", "[01/26.01 01/26.02 02/26.02 01/27.01 02/26.01]"},
			{"format=<MM>-%d", "[01-1 01-2 02-1 01-3 01-4]"},
			{"format=<MMdd>-%d,reset=Month", "[0131-1 0131-2 0201-1 0131-3 0131-4]"},
			{"format=<yyyy-MM-dd>/%d,reset=year", "[2026-01-31/1 2026-01-31/2 2026-02-01/3 2027-01-31/1 2026-01-31/4]"},
			{"format=<yyyy>/%d,reset=never", "[2026/1 2026/2 2026/3 2027/4 2026/5]"},
			{"reset=month", "[1 2 1 1 3]"},
		} {
			m, table := tagged[string](fmt.Sprintf("%s,prefix=p%d,at=At,%s", strategy, i, c.options)), fmt.Sprint("t", i, "x")
			require.NoError(f, f.db.Table(table).AutoMigrate(m.zero()))
			var got []string
			for _, at := range times {
				got = append(got, f.create(m, table, "", at))
			}
			require.Equal(f, c.want, fmt.Sprint(got), c.options)
		}
	})
}

func TestClockIsReadOnceForTheDateAndTheRow(t *testing.T) {
	t.Parallel()
	type Order struct {
		CreatedAt time.Time
		Daily     int64  `idgen:"gapless,prefix=daily,reset=day,at=CreatedAt,zone=Europe/Berlin"`
		Text      string `idgen:"segment,prefix=text,format=<yyyyMMdd>-%d,zone=Europe/Berlin"`
	}
	on(t, []testenv.Kind{testenv.SQLite}, func(f fixture) {
		now := *f.time("2026-10-24 21:59:58") // the next day has 25 hours
		f = f.process(gorm.Config{NowFunc: func() time.Time { now = now.Add(time.Second); return now }})
		f.migrate(&Order{})
		var got []string
		for _, pause := range []time.Duration{0, 0, 24*time.Hour + 30*time.Minute, time.Hour} {
			now = now.Add(pause)
			var row Order
			f.ok(f.db.Create(&row))
			berlin, _ := time.LoadLocation("Europe/Berlin")
			require.Equal(f, fmt.Sprint(row.CreatedAt.In(berlin).Format("20060102-"), row.Daily), row.Text)
			got = append(got, row.Text)
		}
		require.Equal(f, []string{"20261024-1", "20261025-1", "20261025-2", "20261026-1"}, got)
	})
}

func TestTablesWithNumbersAreContinued(t *testing.T) {
	t.Parallel()
	onBoth(t, testenv.All, func(f fixture, strategy string) {
		text := tagged[string](strategy + ",prefix=text,scope=Tenant,format=N_<yyyy>-%02d,at=At")
		daily := tagged[int32](strategy + ",prefix=daily,scope=Tenant,reset=day,at=At,zone=Asia/Tokyo")
		for table, m := range map[string]model{"texts_0": text, "texts_1": text, "dailies": daily} {
			require.NoError(f, f.db.Table(table).AutoMigrate(m.zero()))
		}
		f.ok(f.db.Exec(`INSERT INTO texts_0 (number, tenant) VALUES ('N_2026-99', 'a'), ('N_2026-500-R', 'a'), ('N_2025-700', 'a'), ('N_2026-800', 'aa'), ('N_2026-07', 'b'), (NULL, 'a')`))
		f.ok(f.db.Exec(`INSERT INTO texts_1 (number, tenant) VALUES ('N_2026-100', 'a')`))
		f.ok(f.db.Exec(`INSERT INTO dailies (number, tenant, at) VALUES (4, 'a', ?), (9, 'a', ?), (30, 'a', NULL)`, f.time("2026-03-01 14:59:59"), f.time("2026-03-01 15:00:00")))
		const noon = "2026-03-01 12:00:00"
		require.Equal(f, []string{"N_2026-101", "N_2026-08", "N_2026-01", "N_2027-01", "5", "10", "1"}, []string{
			f.create(text, "texts_0", "a", noon), f.create(text, "texts_0", "b", noon), f.create(text, "texts_0", "c", noon),
			f.create(text, "texts_0", "a", "2027-03-01 12:00:00"),
			f.create(daily, "dailies", "a", noon), f.create(daily, "dailies", "a", "2026-03-02 12:00:00"), f.create(daily, "dailies", "b", noon),
		})
	})
}

func TestMistakesInTags(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	ids := idgen.New(segment.New(db), gapless.New(db), ticket.New(db))
	require.NoError(t, db.Use(ids))
	for tags, message := range map[string]string{
		`idgen:"gapless,format=<YYYY>-%d"`:                            "unknown placeholder <YYYY>",
		`idgen:"gapless,format=INV-{yyyy}-%d"`:                        "unknown placeholder {yyyy}",
		`idgen:"segment,format=<>%d"`:                                 "unknown placeholder <>",
		`idgen:"gapless,format=<scope>-%d"`:                           "add scope=",
		`idgen:"gapless,reset=week"`:                                  "not never, year, month or day",
		`idgen:"gapless,reset=year,format=<MM>-%d"`:                   "repeats after twelve months",
		`idgen:"gapless,reset=day,zone=Mars/Olympus"`:                 "not a known zone",
		`idgen:"gapless,reset=day,at=Tenant"`:                         "not a time",
		`idgen:"gapless,at=At"`:                                       "need a date",
		`idgen:"gapless,scope=At"`:                                    "not a column of integers, text or UUIDs",
		`idgen:"gapless,step=5"`:                                      `unknown option "step"`,
		`idgen:"segment,scope=Tenant,shard=Tenant,shards=4"`:          "shard does not go with",
		`idgen:"ticket,scope=Tenant"`:                                 "use gapless or segment",
		`idgen:"ticket,format=<yyyy>%d"`:                              "use gapless or segment",
		`gorm:"size:5" idgen:"gapless,format=<yyyy>-%d"`:              "cannot hold",
		`gorm:"primaryKey" idgen:"gapless,scope=Tenant"`:              "unique by itself",
		`gorm:"unique" idgen:"segment,reset=day,format=<yyyy>-%d"`:    "unique by itself",
		`gorm:"unique" idgen:"gapless,scope=Tenant,format=<scope>%d"`: "unique by itself",
	} {
		err := idgen.Validate(db, modelOf[string](tags).zero())
		require.ErrorIs(t, err, idgen.ErrInvalidTag, tags)
		require.ErrorContains(t, err, message, tags)
	}
	require.NoError(t, idgen.Validate(db, modelOf[string](`gorm:"primaryKey" idgen:"gapless,scope=Tenant,format=<scope>-<MM>-%d"`).zero()))

	require.NoError(t, db.Exec("CREATE TABLE undeclared (number TEXT UNIQUE, tenant TEXT, at DATETIME)").Error)
	require.ErrorIs(t, db.Table("undeclared").Create(tagged[string]("gapless,scope=Tenant").zero()).Error, idgen.ErrInvalidTag)
}

func TestScopesOnSegmentAreSharedByShardsAndStaySmall(t *testing.T) {
	t.Parallel()
	m := tagged[int64]("segment,prefix=order,scope=Tenant")
	on(t, testenv.Servers, func(f fixture) {
		shard := fixture{T: f.T, db: testenv.NewDatabase(f, f.Kind).Open(f)}
		require.NoError(f, shard.db.Use(f.ids))
		for _, db := range []*gorm.DB{f.db, shard.db} {
			require.NoError(f, db.Table("orders").AutoMigrate(m.zero()))
		}
		f.ok(shard.db.Exec("INSERT INTO orders (number, tenant) VALUES (10, 'a')"))
		require.Equal(f, []string{"11", "12", "13", "1"}, []string{
			f.create(m, "orders", "a", ""), f.process().create(m, "orders", "a", ""), shard.create(m, "orders", "a", ""), shard.create(m, "orders", "b", ""),
		})
		f.ok(f.db.Exec("UPDATE idgen_segments SET incarnation = 'earlier' WHERE biz_type = 'order,scope=a'"))
		require.Equal(f, fmt.Sprint(13+(999_999-13)/2048+1), f.create(m, "orders", "a", ""))
		require.Len(f, f.ids.Stats(), 1)
		require.EqualValues(f, 1, f.ids.Stats()[0].Jumps)
	})
}

func TestManyScopesTakeBoundedMemory(t *testing.T) {
	type Order struct {
		Number int64 `idgen:"endless,scope=Tenant"`
		Tenant int
	}
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	require.NoError(t, db.Use(idgen.New(endless{})))
	tenant := 0
	heapAfter := func(scopes int) uint64 {
		for range scopes / 1000 {
			rows := make([]Order, 1000)
			for i := range rows {
				tenant++
				rows[i].Tenant = tenant
			}
			require.NoError(t, db.Session(&gorm.Session{DryRun: true}).Create(rows).Error)
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	usual := heapAfter(40_000)
	require.Less(t, heapAfter(120_000), usual*5/4)
	runtime.KeepAlive(db)
}

// endless is a store that keeps nothing.
type endless struct{}

func (endless) Name() string { return "endless" }

func (endless) Open(strategies.Spec) (strategies.Source, error) {
	return strategies.Source{Options: []string{"scope"}, Reserve: func(_ context.Context, req strategies.Request) (strategies.Block, error) {
		return strategies.Block{First: req.Floor + 1, Count: req.Count}, nil
	}}, nil
}

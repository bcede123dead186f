package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

type invoice struct {
	TenantID int64
	Series   string `gorm:"size:200"`
	IssuedAt time.Time
	Plain    int64 `idgen:"gapless,prefix=plain"`
	Fiscal   int64 `idgen:"gapless,prefix=fiscal,scope=TenantID+Series,yearstart=04-01,at=IssuedAt"`
	BySchema int64 `idgen:"gapless,prefix=schema,scope=@schema+TenantID"`
	BySeries int64 `idgen:"segment,prefix=series,scope=Series"`
	Monthly  int64 `idgen:"segment,prefix=monthly,reset=month,at=IssuedAt"`
}

func usePlugin(t *testing.T, db *gorm.DB) {
	require.NoError(t, db.Use(keytest.NewPlugin(t, segment.New(db), gapless.Config{Table: "numbers"}.New(db))))
	require.NoError(t, db.AutoMigrate(&invoice{}))
}

func createInvoice(t *testing.T, db *gorm.DB, series string) invoice {
	row := invoice{TenantID: 7, Series: series, IssuedAt: time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC)}
	require.NoError(t, db.Create(&row).Error)
	return row
}

// readPages follows the cursors of status, and returns the counters of all pages.
func readPages(t *testing.T, store, flags string, limit int) (all []strategies.Status) {
	line := fmt.Sprintf("status -limit %d %s", limit, flags)
	for after := ""; ; {
		r := asJSON[report](t, store, line+after)
		all = append(all, r.Sequences...)
		if r.Next == "" {
			require.LessOrEqual(t, len(r.Sequences), limit)
			require.NotEmpty(t, r.Sequences)
			return all
		}
		require.Len(t, r.Sequences, limit)
		require.Less(t, len(all), 100, "the cursor does not advance")
		if after == "" {
			require.Contains(t, succeed(t, store, line), "-after "+r.Next+"\n")
		}
		after = " -after " + r.Next
	}
}

func requireRefusal(t *testing.T, store, line, expected string) {
	t.Helper()
	code, _, stderr := command(store, line)
	require.Equal(t, exitFailed, code, line)
	require.Contains(t, stderr, expected, line)
}

func TestStatusPagesThroughAllCounters(t *testing.T) {
	t.Parallel()
	onDatabases(t, func(t *testing.T, db *gorm.DB, store string) {
		usePlugin(t, db)
		for _, series := range []string{"a", "B", "c d"} {
			createInvoice(t, db, series)
		}
		next := application(t, segment.New(db), ticket.New(db))
		for _, tag := range []string{"ticket,prefix=series", "segment,prefix=series2", "segment,prefix=Series", "segment,prefix=zone"} {
			next(tag)
		}
		const flags = "-gapless-table numbers"
		all := readPages(t, store, flags, 1000)
		require.Len(t, all, 13)
		require.Contains(t, all, strategies.Status{Sequence: "gapless,prefix=fiscal,period=FY2026,scope=7/c+d", Primary: 1, Class: "1/1", Position: 1})
		for _, limit := range []int{1, 4, 13} {
			require.ElementsMatch(t, all, readPages(t, store, flags, limit))
		}
		require.Len(t, readPages(t, store, flags+" -prefix series", 3), 4)
		require.Len(t, readPages(t, store, flags+" -prefix fiscal", 2), 3)
	})
}

func TestStatusPagesThroughANumericColumn(t *testing.T) {
	t.Parallel()
	onDatabases(t, func(t *testing.T, db *gorm.DB, store string) {
		require.NoError(t, db.Exec("CREATE TABLE ids (biz_type INT PRIMARY KEY, max_id BIGINT)").Error)
		require.NoError(t, db.Exec("INSERT INTO ids VALUES (9, 1), (10, 2), (101, 3)").Error)
		require.Len(t, readPages(t, store, "-table ids", 1), 3)
		require.Len(t, readPages(t, store, "-table ids -prefix 10", 1), 1)
	})
}

func TestStatusPagesThroughSeveralPrimaries(t *testing.T) {
	t.Parallel()
	store := urlOf(testenv.NewDatabase(t, testenv.Postgres)) + " " + urlOf(testenv.NewDatabase(t, testenv.MariaDB))
	first, second := testenv.StartRedis(t), testenv.StartRedis(t)
	next := application(t, redisid.New(first.Client, second.Client))
	for _, prefix := range []string{"a", "a2", "B"} {
		succeed(t, store, "raise segment "+prefix+" 5")
		next("redis,mode=counter,prefix=" + prefix)
	}
	for _, store := range []string{store, "redis://" + first.Addr + " redis://" + second.Addr} {
		all := readPages(t, store, "", 1000)
		require.Len(t, all, 6)
		require.ElementsMatch(t, all, readPages(t, store, "", 1))
		require.Len(t, readPages(t, store, "-prefix a", 1), 2)
		require.Len(t, asJSON[report](t, store, "raise "+all[0].Sequence+" 9").Sequences, 2)
	}
}

func TestRaiseSelectsAScopeAndAPeriod(t *testing.T) {
	t.Parallel()
	onDatabases(t, func(t *testing.T, db *gorm.DB, store string) {
		usePlugin(t, db)
		schemaName := map[string]string{"postgres": "public", "sqlite": "main", "mysql": db.Migrator().CurrentDatabase()}[db.Name()]
		var floor int64
		for _, series := range []string{"a/b c,d", strings.Repeat("long", 40), ""} {
			createInvoice(t, db, series)
			floor += 100
			for _, value := range []int64{floor, floor, 1} {
				for _, target := range []string{
					"gapless plain", "gapless fiscal -period FY2026 -scope 7 -scope '" + series + "'", "gapless schema -scope 7 -schema " + schemaName,
					"segment series -scope '" + series + "'", "segment monthly -period 2027-01",
				} {
					r := asJSON[report](t, store, fmt.Sprint("raise -gapless-table numbers ", target, " ", value))
					require.Len(t, r.Sequences, 1, target)
					require.Equal(t, floor, r.Sequences[0].Position, target)
				}
			}
			floor += 100
			for _, status := range readPages(t, store, "-gapless-table numbers", 1000) {
				succeed(t, store, fmt.Sprint("raise -gapless-table numbers ", status.Sequence, " ", floor))
			}
			row := createInvoice(t, db, series)
			for _, number := range []int64{row.Plain, row.Fiscal, row.BySchema, row.BySeries, row.Monthly} {
				require.Equal(t, floor+1, number)
			}
		}
	})
}

func TestRaiseRefusesACounterThatWasNeverSeeded(t *testing.T) {
	t.Parallel()
	onDatabases(t, func(t *testing.T, db *gorm.DB, store string) {
		requireRefusals := func() {
			for _, target := range []string{"gapless unused", "gapless fiscal -period FY2030", "segment series -scope other", "segment monthly -period 2030-01"} {
				requireRefusal(t, store, "raise -gapless-table numbers "+target+" 5", "does not exist")
			}
		}
		requireRefusals()
		require.Empty(t, tables(t, db))

		usePlugin(t, db)
		createInvoice(t, db, "web")
		require.NoError(t, db.Exec("INSERT INTO numbers VALUES ('unused', 0)").Error)
		before := readPages(t, store, "-gapless-table numbers", 1000)
		requireRefusals()
		requireRefusal(t, store, "raise segment series 5 -scope WEB", "which may be segment,prefix=series,scope=web")
		require.Equal(t, before, readPages(t, store, "-gapless-table numbers", 1000))

		require.NoError(t, db.Exec("INSERT INTO idgen_segments (biz_type) VALUES ('series,scope=WEB')").Error)
		require.Contains(t, succeed(t, store, "raise segment series 5 -scope WEB"), "may use segment,prefix=series,scope=web instead")
	})
}

func TestRaiseLeavesTheUnseededGaplessCounterOfAnotherDatabase(t *testing.T) {
	t.Parallel()
	seeded, unseeded := testenv.NewDatabase(t, testenv.SQLite), testenv.NewDatabase(t, testenv.SQLite)
	for value, d := range []testenv.Database{unseeded, seeded} {
		require.NoError(t, d.Open(t).Exec(succeed(t, "", "ddl sqlite")+fmt.Sprintf("INSERT INTO idgen_counters VALUES ('plain', %d)", value)).Error)
	}
	r := asJSON[report](t, urlOf(seeded)+" "+urlOf(unseeded), "raise gapless plain 50")
	require.Equal(t, []int64{50, 0}, []int64{r.Sequences[0].Position, r.Sequences[1].Position})
}

func TestRaiseWaitsForTheLockOfAGaplessCounter(t *testing.T) {
	t.Parallel()
	onDatabases(t, func(t *testing.T, db *gorm.DB, store string) {
		usePlugin(t, db)
		createInvoice(t, db, "a")
		tx := db.Begin()
		defer tx.Rollback()
		require.NoError(t, idgen.RaiseCounter(tx, &invoice{Plain: 80}, "Plain"))
		const line = "raise -gapless-table numbers gapless plain 50"
		exitCode := make(chan int, 1)
		go func() {
			code, _, _ := command(store, line)
			exitCode <- code
		}()
		code, _, _ := command(store, line+" -timeout 300ms")
		require.Equal(t, exitFailed, code)
		require.Empty(t, exitCode)
		require.NoError(t, tx.Commit().Error)
		require.Equal(t, exitOK, <-exitCode)
		require.EqualValues(t, 81, createInvoice(t, db, "a").Plain)
	})
}

package gapless_test

import (
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

const (
	lowerUUID = "0193a1b2-7c3d-4e5f-8a9b-abcdefabcdef"
	upperUUID = "0193A1B2-7C3D-4E5F-8A9B-ABCDEFABCDEF"
)

// A scopeColumn is a column type, and spellings that it treats as equal.
type scopeColumn struct {
	kind        testenv.Kind
	declaration string
	spellings   []string
}

var scopeColumns = []scopeColumn{
	{testenv.MySQL, "VARCHAR(40)", []string{"Web", "wEb", "wéb"}},
	{testenv.MySQL, "VARCHAR(40) COLLATE utf8mb4_bin", []string{"web ", "web", "web  "}},
	{testenv.MariaDB, "VARCHAR(40)", []string{"WEB", "web", "web "}},
	{testenv.MariaDB, "VARCHAR(40) CHARSET latin1", []string{"WÉB", "wéb", "web"}},
	{testenv.MariaDB, "UUID", []string{upperUUID, lowerUUID, strings.ReplaceAll(lowerUUID, "-", "")}},
	{testenv.Postgres, "UUID", []string{lowerUUID, upperUUID, strings.ReplaceAll(lowerUUID, "-", "")}},
	{testenv.Postgres, "CITEXT", []string{"Web", "wEb", "web"}},
	{testenv.Postgres, "CHAR(8)", []string{"web", "web ", "web  "}},
	{testenv.Postgres, "TEXT COLLATE ignore_case", []string{"Web", "wEb", "web"}},
	{testenv.SQLite, "TEXT COLLATE NOCASE", []string{"Web", "wEb", "web"}},
	{testenv.SQLite, "TEXT COLLATE RTRIM", []string{"web ", "web", "web  "}},
	{testenv.SQLite, "INTEGER", []string{"7", "007", "07"}},
}

type Entry struct {
	Tenant string
	Number int64
}

// onScopeColumns runs test with an empty table of entries. newProcess tags their Number.
func onScopeColumns(t *testing.T, test func(f fixture, strategy string, spellings []string, newProcess func() *gorm.DB)) {
	for _, column := range scopeColumns {
		t.Run(column.declaration, func(t *testing.T) {
			onBoth(t, []testenv.Kind{column.kind}, func(f fixture, strategy string) {
				if f.Kind == testenv.Postgres {
					f.ok(f.db.Exec("CREATE EXTENSION citext"))
					f.ok(f.db.Exec("CREATE COLLATION ignore_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"))
				}
				f.ok(f.db.Exec("CREATE TABLE entries (tenant " + column.declaration + ", number BIGINT)"))
				test(f, strategy, column.spellings, func() *gorm.DB {
					process := f.process()
					require.NoError(f, process.ids.Tag(&Entry{}, "Number", strategy+",prefix=entry,scope=Tenant"))
					return process.db
				})
			})
		})
	}
}

func TestEqualSpellingsShareACounter(t *testing.T) {
	t.Parallel()
	onScopeColumns(t, func(f fixture, _ string, spellings []string, newProcess func() *gorm.DB) {
		f.ok(f.db.Exec("INSERT INTO entries VALUES (?, 1)", spellings[2]))
		first, second := newProcess(), newProcess()
		f.ok(first.Create(&Entry{Tenant: spellings[0]}))
		f.ok(second.Create(&Entry{Tenant: spellings[1]}))
		f.ok(first.Create([]Entry{{Tenant: spellings[1]}, {Tenant: spellings[2]}, {Tenant: spellings[0]}}))
		require.Equal(f, []string{"1", "2", "3", "4", "5", "6"}, f.pluck("entries", "number"))
	})
}

func TestSpellingsThatAreNewAtOnceShareACounter(t *testing.T) {
	t.Parallel()
	onScopeColumns(t, func(f fixture, _ string, spellings []string, newProcess func() *gorm.DB) {
		var writers sync.WaitGroup
		for i, db := range []*gorm.DB{newProcess(), newProcess(), newProcess()} {
			writers.Go(func() { assert.NoError(f, db.Create([]Entry{{Tenant: spellings[i]}, {Tenant: spellings[i]}}).Error) })
		}
		writers.Wait()
		require.Equal(f, []string{"1", "2", "3", "4", "5", "6"}, f.pluck("entries", "number"))
	})
}

// The previous release counts under the exact spelling, also during a deploy.
func TestExistingCounterOfASpellingStaysInUse(t *testing.T) {
	t.Parallel()
	onScopeColumns(t, func(f fixture, strategy string, spellings []string, newProcess func() *gorm.DB) {
		// An integer scope makes the table without an election.
		f.migrate(&Line{}, &Receipt{})
		f.ok(f.db.Create(&Line{}))
		f.ok(f.db.Create(&Receipt{}))
		insert, update := "INSERT INTO idgen_counters VALUES (?, 1)", "UPDATE idgen_counters SET last_number = last_number + 1 WHERE name = ?"
		if strategy == "segment" {
			insert, update = "INSERT INTO idgen_segments (biz_type, max_id) VALUES (?, 1)", "UPDATE idgen_segments SET max_id = max_id + 1 WHERE biz_type = ?"
		}
		name := "entry,scope=" + url.QueryEscape(spellings[0])
		f.ok(f.db.Exec(insert, name))
		f.ok(f.db.Exec("INSERT INTO entries VALUES (?, 1)", spellings[0]))
		db := newProcess()
		f.ok(db.Create(&Entry{Tenant: spellings[1]}))
		f.ok(f.db.Exec(update, name))
		f.ok(db.Create(&Entry{Tenant: spellings[1]}))
		f.ok(db.Create(&Entry{Tenant: spellings[0]}))
		require.Equal(f, []string{"1", "2", "4", "5"}, f.pluck("entries", "number"))
	})
}

func TestPrintedScopeFollowsTheColumn(t *testing.T) {
	t.Parallel()
	onBoth(t, testenv.All, func(f fixture, strategy string) {
		m := modelOf[string](`gorm:"size:40;primaryKey" idgen:"` + strategy + `,prefix=ticket,scope=Tenant,format=<scope>-%d"`)
		require.NoError(f, f.db.Table("tickets").AutoMigrate(m.zero()))
		expected := "WEB-5 web-1 WEB-6"
		if f.isMySQLFamily() {
			expected = "WEB-5 web-6 WEB-7"
		}
		f.ok(f.db.Exec("INSERT INTO tickets (number, tenant) VALUES ('WEB-4', 'WEB')"))
		require.Equal(f, expected, fmt.Sprint(f.create(m, "tickets", "WEB", ""), " ", f.create(m, "tickets", "web", ""), " ", f.create(m, "tickets", "WEB", "")))
	})
}

func TestCaseSensitiveScopeOnMySQL(t *testing.T) {
	t.Parallel()
	onBoth(t, mysqlFamily, func(f fixture, strategy string) {
		plain := tagged[string](strategy + ",prefix=plain,scope=Tenant")
		printed := tagged[string](strategy + ",prefix=printed,scope=Tenant,format=<scope>-%d")
		f.ok(f.db.Exec("CREATE TABLE plain (number VARCHAR(20), tenant VARCHAR(20) COLLATE utf8mb4_bin, at DATETIME)"))
		f.ok(f.db.Exec("CREATE TABLE printed (number VARCHAR(20) UNIQUE, tenant VARCHAR(20) COLLATE utf8mb4_bin, at DATETIME)"))
		require.Equal(f, []string{"1", "1", "WEB-1", "web-2"}, []string{
			f.create(plain, "plain", "WEB", ""), f.create(plain, "plain", "web", ""),
			f.create(printed, "printed", "WEB", ""), f.create(printed, "printed", "web", ""),
		})
	})
}

func TestSpellingsShareACounterWhileAPrimaryIsDown(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.MySQL}, func(f fixture) {
		m, proxy := tagged[int64]("segment,prefix=p,scope=Tenant"), testenv.StartProxy(f, f.Addr)
		require.NoError(f, f.db.Table("entries").AutoMigrate(m.zero()))
		first, second := testenv.NewDatabase(f, f.Kind).At(proxy.Addr).Open(f), testenv.NewDatabase(f, f.Kind).Open(f)
		process := f.with(idgen.Config{}, segment.New(first, second))
		process.create(m, "entries", "WEB", "")
		proxy.Point("")
		process.create(m, "entries", "web", "")
		var counters []string
		f.ok(second.Raw("SELECT biz_type FROM idgen_segments WHERE biz_type LIKE 'p,%'").Scan(&counters))
		require.Equal(f, []string{"p,scope=WEB"}, counters)
	})
}

func TestOwnStrategyRefusesASecondSpelling(t *testing.T) {
	t.Parallel()
	on(t, mysqlFamily, func(f fixture) {
		m := tagged[int64]("endless,scope=Tenant")
		require.NoError(f, f.db.Table("entries").AutoMigrate(m.zero()))
		f = f.with(idgen.Config{}, endless{})
		f.create(m, "entries", "WEB", "")
		require.ErrorContains(f, f.db.Table("entries").Model(m.zero()).Create(map[string]any{"tenant": "web"}).Error, "whose collation utf8")
	})
}

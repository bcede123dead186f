package main

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

func urlOf(d testenv.Database) string {
	switch d.Kind {
	case testenv.SQLite:
		return "sqlite:" + d.Name
	case testenv.Postgres:
		return d.DSN()
	}
	return fmt.Sprintf("mysql://root@%s/%s", d.Addr, d.Name)
}

// application returns a function that takes a key from a running plugin.
func application(t *testing.T, list ...strategies.Strategy) func(tag string) int64 {
	ids := idgen.New(list...)
	t.Cleanup(func() { require.NoError(t, ids.Close()) })
	return func(tag string) int64 {
		sequence, err := ids.Sequence(tag)
		require.NoError(t, err)
		key, err := sequence.Next(t.Context())
		require.NoError(t, err)
		return key
	}
}

func onDatabases(t *testing.T, test func(*testing.T, *gorm.DB, string)) {
	for _, kind := range testenv.All {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			d := testenv.NewDatabase(t, kind)
			test(t, d.Open(t), urlOf(d))
		})
	}
}

func tables(t *testing.T, db *gorm.DB) []string {
	names, err := db.Migrator().GetTables()
	require.NoError(t, err)
	return names
}

func TestStatusAndRaiseOnSQL(t *testing.T) {
	t.Parallel()
	onDatabases(t, func(t *testing.T, db *gorm.DB, store string) {
		require.JSONEq(t, `{"sequences": [], "leases": []}`, succeed(t, store, "status -json"))
		require.Empty(t, tables(t, db))

		stamps := snowflake.Config{Layout: snowflake.Twitter}.New(db)
		next := application(t, segment.New(db), ticket.New(db), stamps)
		next("segment,prefix=order,step=1")
		next("ticket,prefix=photo")
		stamped, err := stamps.Decode(next("snowflake"))
		require.NoError(t, err)
		r := asJSON[report](t, store, "status")
		require.Equal(t, []strategies.Status{
			{Sequence: "segment,prefix=order", Primary: 1, Class: "1/1", Position: 1},
			{Sequence: "ticket,prefix=photo", Primary: 1, Class: "1/1", Position: 1},
		}, r.Sequences)
		require.Len(t, r.Leases, 1)
		require.EqualValues(t, stamped.Worker, r.Leases[0].Worker)
		require.True(t, r.Leases[0].Until.After(stamped.Time))
		require.Contains(t, succeed(t, store, "status"), fmt.Sprint("LEASED UNTIL\n", stamped.Worker, " "))

		require.Equal(t, "SEQUENCE              PRIMARY  OFFSET/STRIDE  POSITION\nsegment,prefix=order  1        1/1            5000\n", succeed(t, store, "raise segment order 5_000"))
		succeed(t, store, "raise ticket photo 7000")
		require.EqualValues(t, 5001, next("segment,prefix=order,step=1"))
		require.EqualValues(t, 7001, next("ticket,prefix=photo"))
		require.GreaterOrEqual(t, asJSON[report](t, store, "raise segment order 1").Sequences[0].Position, int64(5001))
	})
}

func TestPrintedTablesAreAllThatTheLibraryNeeds(t *testing.T) {
	t.Parallel()
	onDatabases(t, func(t *testing.T, db *gorm.DB, store string) {
		const names = " -table ids -workers-table leases -ticket-prefix t_"
		line := "ddl " + db.Name() + names + " -tickets photo,Odd-Name"
		for statement := range strings.SplitSeq(strings.TrimSuffix(succeed(t, "", line), ";\n"), ";\n") {
			require.NoError(t, db.Exec(statement).Error)
		}
		created := tables(t, db)
		require.Contains(t, created, "idgen_counters")
		for _, d := range asJSON[[]definition](t, "", line) {
			require.Contains(t, created, d.Table)
		}

		next := application(t, segment.Config{Table: "ids"}.New(db), ticket.Config{Table: "ids", TablePrefix: "t_"}.New(db), snowflake.Config{Table: "leases"}.New(db))
		for _, tag := range []string{"segment", "ticket,prefix=photo", "ticket,prefix=Odd-Name", "snowflake"} {
			next(tag)
		}
		require.ElementsMatch(t, created, tables(t, db))
		r := asJSON[report](t, store, "status"+names)
		require.Len(t, r.Sequences, 3)
		require.EqualValues(t, 1, r.Sequences[2].Position)
		require.Len(t, r.Leases, 1)
	})
}

func TestStatusNeedsOnlySelectAndTakesAnyPassword(t *testing.T) {
	t.Parallel()
	const password = "p@ss:w/rd?# %"
	d := testenv.NewDatabase(t, testenv.MariaDB)
	application(t, segment.New(d.Open(t)))("segment")
	testenv.Shared(t, d.Kind).Exec(t, "CREATE OR REPLACE USER reader@localhost IDENTIFIED BY '"+password+"'", "GRANT SELECT ON "+d.Name+".* TO reader@localhost")
	store := (&url.URL{Scheme: "mysql", User: url.UserPassword("reader", password), Host: d.Addr, Path: d.Name}).String()
	require.Contains(t, succeed(t, store, "status"), "segment,prefix=default")

	code, _, stderr := command(store, "raise segment default 5")
	require.Equal(t, exitFailed, code)
	require.Contains(t, stderr, "denied")
}

func TestAPrimaryThatIsDownFailsButHidesNoOther(t *testing.T) {
	t.Parallel()
	first, second := testenv.NewDatabase(t, testenv.Postgres), testenv.NewDatabase(t, testenv.Postgres)
	proxy := testenv.StartProxy(t, first.Addr)
	store := urlOf(first.At(proxy.Addr)) + " " + urlOf(second)
	require.Len(t, asJSON[report](t, store, "raise segment order 50").Sequences, 2)

	proxy.Point("")
	code, _, stderr := command(store, "raise segment order 60")
	require.Equal(t, exitFailed, code)
	require.Contains(t, stderr, "primary 1")
	code, stdout, stderr := command(store, "status")
	require.Equal(t, exitFailed, code)
	require.Contains(t, stderr, "primary 1")
	require.Regexp(t, `segment,prefix=order +2 +60\n`, stdout)
}

func TestStoredNamesAreEscaped(t *testing.T) {
	t.Parallel()
	d := testenv.NewDatabase(t, testenv.SQLite)
	db := d.Open(t)
	application(t, segment.New(db))("segment")
	require.NoError(t, db.Exec("INSERT INTO idgen_segments (biz_type) VALUES (?)", "order,scope=a\nb").Error)
	require.Contains(t, succeed(t, urlOf(d), "status"), `"segment,prefix=order,scope=a\nb"`)
}

func TestStatusAndRaiseOnRedis(t *testing.T) {
	t.Parallel()
	const tag = "redis,mode=counter,prefix=order"
	check := func(t *testing.T, next func(string) int64, store, flags string, primaries int) {
		next(tag)
		next("redis,prefix=event")
		require.Len(t, asJSON[report](t, store, "status"+flags).Sequences, 2*primaries)
		require.Len(t, asJSON[report](t, store, "raise redis order 9000"+flags).Sequences, primaries)
		for range primaries {
			require.Greater(t, next(tag), int64(9000))
		}
	}
	t.Run("two primaries", func(t *testing.T) {
		first, second := testenv.StartRedis(t), testenv.StartRedis(t)
		second.Do("ACL", "SETUSER", "operator", "on", ">secret", "~*", "+@all")
		check(t, application(t, redisid.New(first.Client, second.Client)), "redis://"+first.Addr+" redis://operator:secret@"+second.Addr+"/0", "", 2)
	})
	t.Run("Cluster", func(t *testing.T) {
		cluster := testenv.StartCluster(t, false)
		client, store := cluster.NewClient(), "redis+cluster://"+cluster.Masters[0].Addr
		t.Cleanup(func() { _ = client.Close() })
		check(t, application(t, redisid.Config{HashTags: cluster.Tags}.New(client)), store, " -hash-tags "+strings.Join(cluster.Tags, ","), 3)

		code, _, stderr := command(store, "raise redis order 20000")
		require.Equal(t, exitFailed, code)
		require.Contains(t, stderr, "kept under hash tags")
	})
	t.Run("Sentinel", func(t *testing.T) {
		master := testenv.StartRedis(t)
		testenv.StartRedis(t).Follow(master.Addr)
		testenv.StartSentinel(t, master)
		hellos := master.Client.Subscribe(t.Context(), "__sentinel__:hello")
		hello, err := hellos.ReceiveMessage(t.Context()) // which starts with the sentinel's host and port
		require.NoError(t, errors.Join(err, hellos.Close()))
		sentinel := strings.Join(strings.Split(hello.Payload, ",")[:2], ":")
		check(t, application(t, redisid.New(master.Client)), "redis+sentinel://"+sentinel+"?master_name=main", "", 1)
	})
}

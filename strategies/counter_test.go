package strategies_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

var (
	mysqls = []testenv.Kind{testenv.MySQL, testenv.MariaDB}

	counters = map[string]func(...*gorm.DB) strategies.Strategy{
		"segment": func(dbs ...*gorm.DB) strategies.Strategy { return segment.New(dbs...) },
		"ticket":  func(dbs ...*gorm.DB) strategies.Strategy { return ticket.New(dbs...) },
	}
)

func onCounters(t *testing.T, kinds []testenv.Kind, test func(t *testing.T, d testenv.Database, name string)) {
	for name := range counters {
		t.Run(name, func(t *testing.T) { onKinds(t, kinds, func(t *testing.T, d testenv.Database) { test(t, d, name) }) })
	}
}

func number(t *testing.T, db *gorm.DB, query string) (n int64) {
	t.Helper()
	require.NoError(t, db.Raw(query).Row().Scan(&n))
	return n
}

func TestCountersAreDenseFromOneAndHonourStart(t *testing.T) {
	t.Parallel()
	onCounters(t, testenv.All, func(t *testing.T, d testenv.Database, name string) {
		p := keytest.NewPlugin(t, counters[name](d.Open(t)))
		seq := keytest.OpenSequence(t, p, name+",step=1")
		require.Equal(t, []int64{1, 2, 3, 4, 5, 6, 7}, slices.Concat(keytest.TakeSingleKeys(t, seq, 2), keytest.TakeBatch(t, seq, 3), keytest.TakeSingleKeys(t, seq, 2)))
		require.EqualValues(t, 500, keytest.NextKey(t, keytest.OpenSequence(t, p, name+",step=1,start=500")))
		require.EqualValues(t, 501, keytest.NextKey(t, keytest.OpenSequence(t, p, name+",step=1,start=10")), "start never lowers a counter")
		require.EqualValues(t, 1, keytest.NextKey(t, keytest.OpenSequence(t, p, name+",prefix=other")))
		require.EqualValues(t, 1<<62, keytest.NextKey(t, keytest.OpenSequence(t, p, name+",prefix=far,start=4611686018427387904")))
	})
}

func TestCountersEndInErrExhausted(t *testing.T) {
	t.Parallel()
	onCounters(t, testenv.All, func(t *testing.T, d testenv.Database, name string) {
		db := d.Open(t)
		seq := keytest.OpenClient(t, counters[name](db), name+",step=1")
		keytest.NextKey(t, seq)
		require.NoError(t, db.Exec("UPDATE idgen_segments SET max_id = ?", math.MaxInt64-2).Error)
		require.Equal(t, []int64{math.MaxInt64 - 1, math.MaxInt64}, keytest.TakeSingleKeys(t, seq, 2))
		require.ErrorIs(t, keytest.RequireNextError(t, seq), idgen.ErrExhausted)
		require.ErrorIs(t, keytest.RequireNextError(t, keytest.OpenClient(t, counters[name](db), name)), idgen.ErrExhausted)
	})
}

func TestCounterPrefixStaysText(t *testing.T) {
	t.Parallel()
	onCounters(t, testenv.All, func(t *testing.T, d testenv.Database, name string) {
		p := keytest.NewPlugin(t, counters[name](d.Open(t)))
		for _, prefix := range []string{"order", "Order", "o'rder\\", "`x` -- ", "$1?%s", "订单😀", "a.b", strings.Repeat("p", 64)} {
			require.Equal(t, []int64{1, 2}, keytest.TakeSingleKeys(t, keytest.OpenSequence(t, p, name+",prefix="+prefix), 2), prefix)
		}
	})
}

func TestTwentyProcessesCreateTheTablesAtOnce(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		for _, tag := range []string{"segment", "ticket", "snowflake"} {
			keys := make([]int64, 20)
			var processes sync.WaitGroup
			for i := range keys {
				p := idgen.Config{Timeout: time.Minute}.New(segment.New(db), ticket.Config{Table: "guards"}.New(db), snowflake.New(db))
				seq := keytest.OpenSequence(t, p, tag)
				processes.Go(func() {
					assert.NoError(t, seq.NextN(t.Context(), keys[i:i+1]))
					assert.NoError(t, p.Close())
				})
			}
			processes.Wait()
			keytest.RequireDistinct(t, keys)
		}
	})
}

func TestSegmentSharesItsRowWithOptimisticClients(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		keytest.NextKey(t, keytest.OpenClient(t, segment.New(db), "segment,prefix=other"))
		require.NoError(t, db.Exec("INSERT INTO idgen_segments (biz_type, max_id, step, version) VALUES ('order', 7000, 5000, 3)").Error)

		require.EqualValues(t, 7001, keytest.NextKey(t, keytest.OpenClient(t, segment.New(db), "segment,prefix=order")))
		require.EqualValues(t, 12000, number(t, db, "SELECT max_id FROM idgen_segments WHERE biz_type = 'order'"), "the row's step is the least block")

		ordered := keytest.OpenClient(t, segment.New(db), "segment,prefix=order,step=1")
		version := number(t, db, "SELECT version FROM idgen_segments WHERE biz_type = 'order'")
		require.EqualValues(t, 12001, keytest.NextKey(t, ordered))
		take := "UPDATE idgen_segments SET max_id = max_id + step, version = version + 1 WHERE biz_type = 'order' AND version = ?"
		require.Zero(t, db.Exec(take, version).RowsAffected)
		require.EqualValues(t, 1, db.Exec(take, version+1).RowsAffected)
		require.EqualValues(t, 17002, keytest.NextKey(t, ordered))
	})
}

func TestReservationOutlivesTheTransactionThatTheStoreCameFrom(t *testing.T) {
	t.Parallel()
	onCounters(t, testenv.Servers, func(t *testing.T, d testenv.Database, name string) {
		db := d.Open(t)
		tx := db.Begin()
		first := keytest.NextKey(t, keytest.OpenClient(t, counters[name](tx), name))
		tx.Rollback()
		require.Greater(t, keytest.NextKey(t, keytest.OpenClient(t, counters[name](db), name)), first)
	})
}

func TestOwnPoolBehindAWrappedDialector(t *testing.T) {
	t.Parallel()
	onCounters(t, testenv.Servers, func(t *testing.T, d testenv.Database, name string) {
		db := d.Open(t)
		db.Dialector = struct{ gorm.Dialector }{db.Dialector}
		seq := keytest.OpenClient(t, counters[name](db), name)
		require.NoError(t, testenv.Pool(t, db).Close())
		require.EqualValues(t, 1, keytest.NextKey(t, seq))
	})
}

func TestAutocommitOff(t *testing.T) {
	t.Parallel()
	onCounters(t, mysqls, func(t *testing.T, d testenv.Database, name string) {
		db := testenv.Open(t, mysql.Open(d.DSN()+"&autocommit=0"))
		p := idgen.New(counters[name](db))
		first := keytest.NextKey(t, keytest.OpenSequence(t, p, name))
		require.NoError(t, p.Close())
		require.Greater(t, keytest.NextKey(t, keytest.OpenClient(t, counters[name](db), name)), first)

		borrowed := testenv.Open(t, d.Over(testenv.Pool(t, db)))
		last := keytest.NextKey(t, keytest.OpenClient(t, counters[name](borrowed), name))
		require.Greater(t, keytest.NextKey(t, keytest.OpenClient(t, counters[name](d.Open(t)), name)), last)
	})
}

func TestDrainedPoolOfOneDoesNotStallTheStore(t *testing.T) {
	t.Parallel()
	onKinds(t, []testenv.Kind{testenv.MySQL, testenv.Postgres}, func(t *testing.T, d testenv.Database) {
		pool := testenv.Pool(t, d.Open(t))
		pool.SetMaxOpenConns(1)
		db := testenv.Open(t, d.Over(pool))
		seq := keytest.OpenClient(t, segment.New(db), "segment,step=1")
		keytest.NextKey(t, seq)
		tx := db.Begin()
		defer tx.Rollback()
		require.EqualValues(t, 2, keytest.NextKey(t, seq))
	})
}

func TestTransactionsFinishOnAReadyPoolThatIsAlsoTheStore(t *testing.T) {
	t.Parallel()
	type Parcel struct {
		ID    int64 `gorm:"autoIncrement:false" idgen:"segment,step=1"`
		Label int64 `idgen:"ticket"`
	}
	onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
		for _, size := range []int{4, 1} {
			pool := testenv.Pool(t, d.Open(t))
			pool.SetMaxOpenConns(size)
			db := testenv.Open(t, d.Over(pool))
			p := keytest.NewPlugin(t, segment.New(db), ticket.New(db))
			require.NoError(t, errors.Join(db.AutoMigrate(&Parcel{}), db.Use(p)))
			var callers sync.WaitGroup
			for range 16 {
				callers.Go(func() {
					assert.NoError(t, db.Transaction(func(tx *gorm.DB) error { return tx.Create(&Parcel{}).Error }))
				})
			}
			callers.Wait()
			require.NoError(t, p.Close())
			require.NoError(t, pool.Ping(), "the pool outlasts the plugin")
		}
		require.EqualValues(t, 32, number(t, d.Open(t), "SELECT COUNT(DISTINCT label) FROM parcels"))
	})
}

// deadLink is a connection on which nothing can be sent once its server is gone.
type deadLink struct {
	net.Conn
	gone *atomic.Bool
}

func (l deadLink) Write(p []byte) (int, error) {
	if l.gone.Load() {
		return 0, net.ErrClosed
	}
	return l.Conn.Write(p)
}

func TestCloseAfterTheServerIsGoneIsNoError(t *testing.T) {
	t.Parallel()
	d, gone := testenv.NewDatabase(t, testenv.MariaDB), new(atomic.Bool)
	config, err := mysqldriver.ParseDSN(d.DSN())
	require.NoError(t, err)
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return deadLink{conn, gone}, err
	}
	connector, err := mysqldriver.NewConnector(config)
	require.NoError(t, err)
	p := keytest.NewPlugin(t, segment.New(testenv.Open(t, d.Over(sql.OpenDB(connector)))))
	keytest.NextKey(t, keytest.OpenSequence(t, p, "segment,step=1"))
	gone.Store(true)
	defer gone.Store(false)
	require.NoError(t, p.Close())
}

func TestTicketUnderContention(t *testing.T) {
	t.Parallel()
	onKinds(t, mysqls, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		drawn := make([][]int64, 16)
		var clients sync.WaitGroup
		defer clients.Wait() // also when a later client fails to start
		for c := range drawn {
			p := keytest.NewPlugin(t, ticket.New(db))
			seq := keytest.OpenSequence(t, p, "ticket,prefix=order")
			keytest.NextKey(t, seq)
			clients.Go(func() {
				for i := range 200 {
					keys := make([]int64, 1+i%2*c)
					assert.NoError(t, seq.NextN(context.Background(), keys))
					drawn[c] = append(drawn[c], keys...)
				}
				assert.Zero(t, p.Stats()[0].Errors, "not even a deadlock that a retry hid")
			})
		}
		clients.Wait()
		all := slices.Concat(drawn...)
		keytest.RequireDistinct(t, all)
		require.EqualValues(t, len(all)+16, number(t, db, "SELECT MAX(id) FROM idgen_ticket_order"), "no gaps")
		require.EqualValues(t, 1, number(t, db, "SELECT COUNT(*) FROM idgen_ticket_order"))
	})
}

func TestOtherIsolationLevels(t *testing.T) {
	t.Parallel()
	onCounters(t, []testenv.Kind{testenv.MySQL, testenv.Postgres}, func(t *testing.T, d testenv.Database, name string) {
		dialector := postgres.Open(d.DSN() + "&default_transaction_isolation=serializable")
		if d.Kind == testenv.MySQL {
			dialector = mysql.Open(d.DSN() + "&transaction_isolation=%27READ-COMMITTED%27")
		}
		db := testenv.Open(t, dialector)
		subject{tag: name + ",step=1", open: func() strategies.Strategy { return counters[name](db) }}.unique(t)
	})
}

func TestTicketBatchIsOneStatement(t *testing.T) {
	onKinds(t, mysqls, func(t *testing.T, d testenv.Database) {
		proxy := testenv.StartProxy(t, d.Addr)
		db := d.At(proxy.Addr).Open(t)
		seq := keytest.OpenClient(t, ticket.New(db), "ticket")
		keytest.NextKey(t, seq)
		var statements []int64
		for range 10 { // the first also records a larger margin, and one after a pause looks at the table
			before := proxy.Requests.Load()
			require.NoError(t, seq.NextN(t.Context(), make([]int64, 50000)))
			statements = append(statements, proxy.Requests.Load()-before)
		}
		require.EqualValues(t, 1, slices.Min(statements))
		requireRising(t, keytest.TakeBatch(t, seq, 50000))

		exec(t, db, "INSERT INTO idgen_ticket_default VALUES (899999, 'other')", "DELETE FROM idgen_ticket_default WHERE title = 'other'")
		require.EqualValues(t, 900000, keytest.NextKey(t, seq), "single tickets come from AUTO_INCREMENT")
	})
}

// A busy client's statement is prepared, and must still see the server as it is now.
func TestBusyTicketClientStaysExactAndStopsOnAReadOnlyServer(t *testing.T) {
	t.Parallel()
	const start = 4611686018427387001 // where a DOUBLE would round
	for _, kind := range mysqls {
		server := testenv.StartSQL(t, kind)
		seq := keytest.OpenClient(t, ticket.New(server.NewDatabase(t).Open(t)), fmt.Sprint("ticket,start=", start))
		for key := int64(start); key < start+60; key += 3 {
			require.Equal(t, []int64{key, key + 1, key + 2}, append(keytest.TakeBatch(t, seq, 2), keytest.NextKey(t, seq)))
		}
		server.Exec(t, "SET GLOBAL read_only = ON")
		require.ErrorContains(t, keytest.RequireNextError(t, seq), "read-only")
	}
}

func TestCountersWorkOnAServerThatPreparesNoStatement(t *testing.T) {
	t.Parallel()
	for _, kind := range mysqls {
		server := testenv.StartSQL(t, kind)
		db := server.NewDatabase(t).Open(t)
		early := keytest.OpenClient(t, segment.New(db), "segment,step=1")
		require.Equal(t, []int64{1, 2, 3}, keytest.TakeSingleKeys(t, early, 3))

		// The statement is prepared again on each new connection.
		server.Exec(t, "SET GLOBAL max_prepared_stmt_count = 0")
		var connections []int64
		require.NoError(t, db.Raw("SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()").Scan(&connections).Error)
		for _, id := range connections {
			server.Exec(t, fmt.Sprint("KILL ", id))
		}
		require.Equal(t, []int64{4, 5, 6}, keytest.TakeSingleKeys(t, early, 3))
		require.Equal(t, []int64{1, 2, 3}, keytest.TakeSingleKeys(t, keytest.OpenClient(t, ticket.New(db), "ticket"), 3))
	}
}

func TestTicketHonoursTheServersStrides(t *testing.T) {
	dbs := testenv.OpenStrided(t)
	dbs[2] = testenv.StartSQL(t, testenv.MySQL, testenv.StridedOptions(3)...).NewDatabase(t).Open(t) // its global settings change below
	all := keytest.OpenClient(t, ticket.New(dbs...), "ticket")
	require.Equal(t, []int64{1, 2, 3, 4, 5, 6, 7, 8, 9}, keytest.TakeSingleKeys(t, all, 9))
	for i, want := range [][]int64{{1, 4, 7, 10, 13, 16}, {2, 5, 8, 11, 14, 17}, {3, 6, 9, 12, 15, 18}} {
		seq := keytest.OpenClient(t, ticket.New(dbs[i]), "ticket,prefix=alone")
		require.Equal(t, want, slices.Concat(keytest.TakeSingleKeys(t, seq, 3), keytest.TakeBatch(t, seq, 2), keytest.TakeSingleKeys(t, seq, 1)))
		require.Equal(t, []int64{100 + int64(i), 103 + int64(i)}, keytest.TakeBatch(t, keytest.OpenClient(t, ticket.New(dbs[i]), "ticket,prefix=alone,start=100"), 2))
	}

	type Order struct {
		ID     int64 `idgen:"ticket,shard=UserID,shards=6"`
		UserID int64
	}
	require.NoError(t, dbs[0].Use(keytest.NewPlugin(t, ticket.New(dbs...))))
	require.ErrorIs(t, idgen.Fill(dbs[0], &Order{}), idgen.ErrInvalidTag)

	for n, settings := range []struct {
		increment, offset int
		message           string
	}{{3, 1, "would issue the same keys"}, {2, 2, "would issue the same keys"}, {3, 5, "is above auto_increment_increment"}} {
		require.NoError(t, dbs[2].Exec(fmt.Sprintf("SET GLOBAL auto_increment_increment = %d, GLOBAL auto_increment_offset = %d", settings.increment, settings.offset)).Error)
		require.ErrorContains(t, keytest.RequireNextError(t, keytest.OpenClient(t, ticket.New(dbs...), fmt.Sprint("ticket,prefix=new", n))), settings.message)
		require.ErrorIs(t, keytest.RequireNextError(t, keytest.OpenClient(t, ticket.New(dbs...), "ticket")), idgen.ErrMisconfigured, "its settings have changed")
	}
}

func TestTicketFollowsAChangeOfTheIncrement(t *testing.T) {
	var dbs []*gorm.DB
	for range 2 {
		dbs = append(dbs, testenv.StartSQL(t, testenv.MariaDB).NewDatabase(t).Open(t))
	}
	keytest.NextKey(t, keytest.OpenClient(t, ticket.New(dbs[1]), "ticket,prefix=other")) // a server is passed over in its first second
	one := keytest.OpenClient(t, ticket.New(dbs[0]), "ticket")
	keys := keytest.TakeBatch(t, one, 1000)
	for _, increment := range []int64{2, 5, 3} {
		for i, db := range dbs {
			exec(t, db, fmt.Sprint("SET GLOBAL auto_increment_increment = ", increment, ", GLOBAL auto_increment_offset = ", i+1))
		}
		both := keytest.OpenClient(t, ticket.New(dbs...), "ticket")
		var more []int64
		for _, count := range []int{1, 1, 1, 100, 100, 100} {
			more = slices.Concat(more, keytest.TakeBatch(t, both, count), keytest.TakeBatch(t, one, count))
		}
		require.ElementsMatch(t, []int64{1, 2 % increment}, slices.Compact(slices.Sorted(slices.Values(remainders(more, increment)))))
		keys = append(keys, more...)
	}
	keytest.RequireDistinct(t, keys)
}

func TestSQLSettingsAreChecked(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	for message, s := range map[string]strategies.Strategy{
		"no store":    segment.New(),
		"is nil":      ticket.New(nil),
		"table name":  segment.Config{Table: "a; DROP TABLE b"}.New(db),
		"TablePrefix": ticket.Config{TablePrefix: strings.Repeat("t", 31)}.New(db),
		"Margin":      segment.Config{Margin: -1}.New(db),
		"Stride":      segment.Config{Stride: -1}.New(db),
		"Workers":     snowflake.Config{FirstWorker: 1000, Workers: 25}.New(db),
		"*gorm.DB":    snowflake.New(nil),
	} {
		assert.ErrorContains(t, db.Use(keytest.NewPlugin(t, s)), message)
	}
}

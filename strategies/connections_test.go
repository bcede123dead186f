package strategies_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

type (
	segmentRow struct {
		ID int64 `idgen:"segment"`
	}
	ticketRow struct {
		ID int64 `idgen:"ticket"`
	}
	snowflakeRow struct {
		ID int64 `idgen:"snowflake"`
	}
	gaplessRow struct {
		ID int64 `idgen:"gapless"`
	}
)

// rowFactories has a model for each strategy with an SQL store.
var rowFactories = map[string]func() any{
	"segment":   func() any { return &segmentRow{} },
	"ticket":    func() any { return &ticketRow{} },
	"snowflake": func() any { return &snowflakeRow{} },
	"gapless":   func() any { return &gaplessRow{} },
}

// useSQLStrategies registers a plugin on db whose Ready covers the named strategy.
func useSQLStrategies(t *testing.T, db *gorm.DB, timeout time.Duration, name string) *idgen.Plugin {
	p := idgen.Config{Timeout: timeout}.New(segment.New(db), ticket.New(db), snowflake.New(db), gapless.New(db))
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	require.NoError(t, db.Use(p))
	require.NoError(t, idgen.Validate(db, rowFactories[name]()))
	return p
}

// forEachSQLStrategy runs test in parallel, each time on a new database with the table of the strategy's model.
func forEachSQLStrategy(t *testing.T, kind testenv.Kind, test func(t *testing.T, d testenv.Database, name string)) {
	for name, newRow := range rowFactories {
		t.Run(string(kind)+"/"+name, func(t *testing.T) {
			t.Parallel()
			d := testenv.NewDatabase(t, kind)
			require.NoError(t, d.Open(t).AutoMigrate(newRow()))
			test(t, d, name)
		})
	}
}

// tracingConnector has the shape of the wrappers of tracing libraries, with a field name of its own.
type tracingConnector struct{ delegate driver.Connector }

func (c tracingConnector) Driver() driver.Driver { return c.delegate.Driver() }

func (c tracingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	return c.delegate.Connect(ctx)
}

func openWrappedPgxPool(t *testing.T, d testenv.Database, poolSize int) (*gorm.DB, *pgxpool.Pool) {
	source, err := pgxpool.New(t.Context(), fmt.Sprint(d.DSN(), "&pool_max_conns=", poolSize))
	require.NoError(t, err)
	t.Cleanup(source.Close)
	pool := sql.OpenDB(&tracingConnector{tracingConnector{stdlib.GetPoolConnector(source)}})
	pool.SetMaxIdleConns(0)
	return testenv.Open(t, d.Over(pool)), source
}

func openLibPQ(t *testing.T, d testenv.Database) *gorm.DB {
	// Without binary_parameters, lib/pq sends a statement in two parts, which PgBouncer may separate.
	address, _, _ := strings.Cut(d.DSN(), "?")
	connector, err := pq.NewConnector(address + "?sslmode=disable&binary_parameters=yes")
	require.NoError(t, err)
	return testenv.Open(t, d.Over(sql.OpenDB(connector)))
}

func TestWrappedPgxPoolIsNotDrained(t *testing.T) {
	t.Parallel()
	forEachSQLStrategy(t, testenv.Postgres, func(t *testing.T, d testenv.Database, name string) {
		for _, poolSize := range []int{1, 4} {
			db, source := openWrappedPgxPool(t, d, poolSize)
			p := useSQLStrategies(t, db, 0, name)
			require.NoError(t, p.Ready(t.Context()))
			testenv.WaitUntil(t, "release of the connections", func() error {
				if count := source.Stat().AcquiredConns(); count > 0 {
					return fmt.Errorf("%d connections are acquired", count)
				}
				return nil
			})
			if name != "gapless" {
				keytest.TakeSingleKeys(t, keytest.OpenSequence(t, p, name), 3)
			}
			if poolSize > 1 || name == "gapless" { // otherwise the row's transaction holds the only connection
				require.NoError(t, db.Create(rowFactories[name]()).Error)
			}
		}
	})
}

func TestFrozenLibPQConnectionTimesOut(t *testing.T) {
	t.Parallel()
	forEachSQLStrategy(t, testenv.Postgres, func(t *testing.T, d testenv.Database, name string) {
		proxy := testenv.StartProxy(t, d.Addr)
		p := useSQLStrategies(t, openLibPQ(t, d.At(proxy.Addr)), time.Second, name)
		testenv.WaitUntil(t, "Ready", func() error { return p.Ready(t.Context()) })
		proxy.Hold(true, true)
		done := make(chan struct{})
		go func() {
			defer close(done)
			for range 2 { // on an open connection, and then in a handshake
				if name == "segment" || name == "ticket" {
					_, err := keytest.OpenSequence(t, p, name).Next(t.Context())
					assert.ErrorIs(t, err, idgen.ErrUnavailable)
				}
				assert.ErrorIs(t, p.Ready(t.Context()), context.DeadlineExceeded)
			}
			_ = p.Close() // it may fail to release a lease
		}()
		select {
		case <-done:
		case <-time.After(20 * time.Second):
			t.Error("a call is still blocked")
		}
		proxy.Point("")
		<-done
	})
}

func TestStoresBehindPgBouncer(t *testing.T) {
	t.Parallel()
	forEachSQLStrategy(t, testenv.Postgres, func(t *testing.T, d testenv.Database, name string) {
		if name == "gapless" {
			require.NoError(t, useSQLStrategies(t, testenv.StartPgBouncer(t, d, 1).Open(t), 0, name).Ready(t.Context()))
			return
		}
		var keys []int64
		for _, poolSize := range []int{1, 3} {
			pooled := testenv.StartPgBouncer(t, d, poolSize)
			var clients sync.WaitGroup
			batches := make([][]int64, 2)
			for i, db := range []*gorm.DB{pooled.Open(t), openLibPQ(t, pooled)} {
				p := useSQLStrategies(t, db, 0, name)
				seq := keytest.OpenSequence(t, p, name)
				clients.Go(func() {
					assert.NoError(t, p.Ready(t.Context()))
					for range 30 {
						key, err := seq.Next(t.Context())
						assert.NoError(t, err)
						batches[i] = append(batches[i], key)
					}
				})
			}
			clients.Wait()
			keys = append(append(keys, batches[0]...), batches[1]...)
		}
		keytest.RequireDistinct(t, keys)
	})
}

func TestTimeoutOnADrainedPoolNamesTheRemedy(t *testing.T) {
	t.Parallel()
	forEachSQLStrategy(t, testenv.Postgres, func(t *testing.T, d testenv.Database, name string) {
		borrower, _ := openWrappedPgxPool(t, d, 1)
		pooled := testenv.StartPgBouncer(t, d, 1)
		for _, db := range []*gorm.DB{borrower, pooled.Open(t), openLibPQ(t, pooled)} {
			p := useSQLStrategies(t, db, 300*time.Millisecond, name)
			require.NoError(t, db.Transaction(func(*gorm.DB) error {
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				if name != "gapless" {
					_, err := keytest.OpenSequence(t, p, name).Next(ctx)
					assert.ErrorContains(t, err, "give the store a separate pool")
				}
				ctx, cancel = context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				assert.ErrorContains(t, p.Ready(ctx), "give the store a separate pool")
				assert.NoError(t, p.Close()) // which ends the scans that still wait
				return nil
			}))
		}
	})
}

func TestMissingPrivilegesAreMisconfigured(t *testing.T) {
	t.Parallel()
	storeTables := map[string]string{"segment": "idgen_segments", "ticket": "idgen_segments", "snowflake": "idgen_workers", "gapless": "idgen_counters"}
	for _, kind := range []testenv.Kind{testenv.MySQL, testenv.MariaDB, testenv.Postgres} {
		forEachSQLStrategy(t, kind, func(t *testing.T, d testenv.Database, name string) {
			admin := d.Open(t)
			execute := func(statement string) { require.NoError(t, admin.Exec(statement).Error) }
			requireMisconfigured := func(index int, privileges string) {
				restricted := d
				restricted.User = fmt.Sprint(d.Name, "_", index)
				execute("CREATE USER " + restricted.User)
				execute("GRANT SELECT, INSERT ON " + name + "_rows TO " + restricted.User)
				if privileges != "" {
					execute("GRANT " + privileges + " ON " + storeTables[name] + " TO " + restricted.User)
					execute("DELETE FROM " + storeTables[name])
				}
				if privileges != "" && name == "ticket" && kind != testenv.Postgres {
					execute("GRANT ALL ON idgen_ticket_default TO " + restricted.User)
				}
				db := restricted.Open(t)
				p := useSQLStrategies(t, db, 0, name)
				assert.ErrorIs(t, p.Ready(t.Context()), idgen.ErrMisconfigured, "Ready with %q", privileges)
				assert.ErrorIs(t, db.Create(rowFactories[name]()).Error, idgen.ErrMisconfigured, "create with %q", privileges)
			}
			requireMisconfigured(0, "") // and no table
			require.NoError(t, useSQLStrategies(t, admin, 0, name).Ready(t.Context()))
			for i, privileges := range []string{"SELECT, INSERT", "INSERT, UPDATE", "SELECT, UPDATE"} {
				requireMisconfigured(i+1, privileges)
			}
		})
	}
}

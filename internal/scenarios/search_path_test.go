package scenarios_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
)

// createSchema creates a tenant's schema whose table has the numbers from 1 to maxStored.
func (a account) createSchema(name string, maxStored int) {
	a.Helper()
	a.execRecipe("schemas", "acme", name)
	a.insertRange(name+".orders", "(1, %d)", 1, maxStored)
}

func TestCountersContinueAboveTheRowsOfEachSchema(t *testing.T) {
	t.Parallel()
	for name, pathSuffix := range map[string]string{"with public": ", public", "without public": ""} {
		t.Run(name, func(t *testing.T) {
			runOnPostgres(t, allCounters, func(a account) {
				p := a.startAsAccount()
				p.requireReady(&Order{})
				for _, tenant := range []struct {
					schema    string
					maxStored int
				}{{"acme", 40}, {"globex", 3000}} {
					a.createSchema(tenant.schema, tenant.maxStored)
					if a.isGapless && pathSuffix == "" {
						a.execAsAdmin("CREATE TABLE "+tenant.schema+".idgen_counters (LIKE idgen_counters INCLUDING ALL)", "GRANT ALL ON "+tenant.schema+".idgen_counters TO app")
					}
					for i := range 2 {
						require.EqualValues(a, tenant.maxStored+1+i, p.createOrderAfter("SET LOCAL search_path = "+tenant.schema+pathSuffix, 1))
					}
				}
				require.Greater(a, p.createOrderAfter("SET LOCAL search_path = acme"+pathSuffix, 1), int64(42))
			})
		})
	}
}

func TestUnscopedCounterStartsAboveSchemasThatItHasNotUsed(t *testing.T) {
	runOnPostgres(t, []counterKind{unscopedSegment}, func(a account) {
		a.createSchema("acme", 40)
		a.createSchema("globex", 3000)
		a.execSQL("CREATE SCHEMA private", "CREATE TABLE private.orders AS TABLE acme.orders")
		require.EqualValues(a, 3001, a.startAsAccount().createOrderAfter("SET LOCAL search_path = acme", 1))
	})
}

func TestUnreadableSiblingInATenantSchemaIsLogged(t *testing.T) {
	runOnPostgres(t, segmentCounters, func(a account) {
		a.createSchema("acme", 40)
		a.execSQL("CREATE TABLE acme.orders_20270106 AS TABLE acme.orders")
		require.EqualValues(a, 41, a.startAsAccount().createOrderAfter("SET LOCAL search_path = acme", 1))
		require.Equal(a, 1, a.log.countMatches("acme.orders_20270106"))
	})
}

func TestTenantSchemaIsNoticedAfterTheDefaultSchema(t *testing.T) {
	runOnPostgres(t, allCounters, func(a account) {
		a.createOrderTables("orders")
		a.execAsAdmin("GRANT SELECT, INSERT ON orders TO app")
		a.createSchema("acme", 40)
		p := a.startAsAccount()
		p.createOrder(1)
		p.createOrderAfter("SELECT 1", 1)
		require.EqualValues(a, 41, p.createOrderAfter("SET LOCAL search_path = acme, public", 1))
	})
}

func TestLayoutIsNotSharedBetweenSchemas(t *testing.T) {
	runOnPostgres(t, scopedCounters, func(a account) {
		a.createSchema("acme", 1)
		a.createSchema("globex", 0)
		a.execSQL("REVOKE SELECT ON globex.orders FROM " + a.login.User) // so RETURNING fails there
		p := a.startAsAccount()
		p.createOrderAfter("SET LOCAL search_path = acme, public", 1)
		require.EqualValues(a, 3, p.createOrderAfter("SET LOCAL search_path = globex, public", 1))
	})
}

func TestCreatesWithoutASearchPathDoNotQueryIt(t *testing.T) {
	runMatrix(t, postgresOnly, allCounters, func(f fixture) {
		const createCount = 20
		f.createOrderTables("orders")
		var queryCount atomic.Int64
		db := f.openWithHook(func(_ context.Context, query string) error {
			if strings.Contains(query, "::oid::text AS table_id") {
				queryCount.Add(1)
			}
			return nil
		})
		p := f.startProcess(processOptions{handles: []*gorm.DB{db}})
		for range createCount {
			p.createOrder(1)
			p.createOrderAfter("SELECT 1", 1)
		}
		require.Positive(f, queryCount.Load())
		require.Less(f, queryCount.Load(), int64(createCount/4)) // a slow run repeats the check
	})
}

func TestCallbackCanSetTheSearchPath(t *testing.T) {
	runMatrix(t, postgresOnly, allCounters, func(f fixture) {
		a := f.createAccount()
		a.createSchema("acme", 40)
		a.createSchema("globex", 90)
		p := a.startAsAccount()
		require.NoError(f, p.db.Callback().Create().Before("gorm:before_create").Register("test:schema", func(db *gorm.DB) {
			name, _ := db.Get("schema")
			_, err := db.Statement.ConnPool.ExecContext(db.Statement.Context, fmt.Sprint("SET LOCAL search_path = ", name))
			_ = db.AddError(err)
		}))
		for _, schema := range []struct {
			name      string
			maxStored int64
		}{{"acme", 40}, {"globex", 90}} {
			runConcurrently(f.T, 4, func(int64) error {
				number, err := insertOrder(p.db.Set("schema", schema.name), 1)
				if err == nil && number <= schema.maxStored {
					err = fmt.Errorf("the number %d is not above the rows of %s", number, schema.name)
				}
				return err
			})
		}
	})
}

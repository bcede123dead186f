package adoption_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

const (
	split      = 1 << 52 // the end of the tags below
	shardRange = 1 << 40
)

type (
	segmentBelow struct {
		ID   int64 `idgen:"segment,prefix=order,end=4503599627370496"`
		Note string
	}
	ticketBelow struct {
		ID   int64 `idgen:"ticket,prefix=order,end=4503599627370496"`
		Note string
	}
	redisBelow struct {
		ID   int64 `idgen:"redis,mode=counter,prefix=order,end=4503599627370496"`
		Note string
	}
)

// moveStatement sets the next key that the database gives.
func moveStatement(db *gorm.DB, next int64) string {
	if db.Name() == "postgres" {
		return fmt.Sprint("ALTER SEQUENCE orders_id_seq RESTART WITH ", next)
	}
	return fmt.Sprint("ALTER TABLE orders AUTO_INCREMENT = ", next)
}

func TestOffAutoIncrement(t *testing.T) {
	t.Parallel()
	for _, kind := range testenv.Servers {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			server := testenv.StartSQL(t, kind)
			t.Run("segment", func(t *testing.T) {
				store := server.NewDatabase(t).Open(t)
				offAutoIncrement(t, server, func() strategies.Strategy { return segment.New(store) },
					func() (any, *int64) { o := new(segmentBelow); return o, &o.ID })
			})
			if kind != testenv.MariaDB { // restarts are slow, and the recipe is the same for every store
				return
			}
			t.Run("ticket", func(t *testing.T) {
				store := server.NewDatabase(t).Open(t)
				offAutoIncrement(t, server, func() strategies.Strategy { return ticket.New(store) },
					func() (any, *int64) { o := new(ticketBelow); return o, &o.ID })
			})
			t.Run("redis", func(t *testing.T) {
				store := testenv.StartRedis(t)
				offAutoIncrement(t, server, func() strategies.Strategy { return redisid.New(store.Client) },
					func() (any, *int64) { o := new(redisBelow); return o, &o.ID })
			})
		})
	}
}

func offAutoIncrement(t *testing.T, server *testenv.SQL, strategy func() strategies.Strategy, row func() (any, *int64)) {
	f, databases := newFleet(t, server)
	startOld := func() *writer { return f.start(func(shard int) (int64, error) { return f.insert(shard, 0) }, nil) }
	startNew := func() *writer { return f.deploy(databases, strategy(), row) }
	move := func(shard int, next int64) { exec(t, f.shards[shard], "%s", moveStatement(f.shards[shard], next)) }
	move(1, 1_000_000) // the shards had ranges of their own
	old1, old2 := startOld(), startOld()
	f.step()

	// One shard moves under load. The other must remember its move through a restart, with no row to show it.
	move(0, split+1)
	f.step()
	f.restart(server, func() { move(1, split+1+shardRange) })
	f.step()

	// The deploy begins. A new process finds the old writers' high keys in the tables, also when it
	// reads them again after a restart.
	new1 := startNew()
	f.step()
	old1.stop()
	new2 := startNew()
	f.step()
	f.restart(server, func() {})
	f.step()

	// It is rolled back.
	old1 = startOld()
	new1.stop()
	new2.stop()
	f.step()

	// It is done again, to the end.
	startNew()
	startNew()
	f.step()
	old1.stop()
	old2.stop()
	f.step()
	f.finish()
}

// idgen continues above the keys that it can see, so the move must leave no low key on its way.
func TestMoveWaitsForOpenTransactions(t *testing.T) {
	t.Parallel()
	for _, kind := range testenv.Servers {
		t.Run(string(kind), func(t *testing.T) {
			f, _ := newFleet(t, testenv.Shared(t, kind))
			db, impatient := f.shards[0], "SET lock_wait_timeout = 1"
			if kind == testenv.Postgres {
				impatient = "SET lock_timeout = '100ms'"
			}
			tx := db.Begin()
			require.NoError(t, tx.Table("orders").Create(&oldOrder{}).Error)
			require.NoError(t, db.Connection(func(conn *gorm.DB) error {
				exec(t, conn, "%s", impatient)
				require.ErrorContains(t, conn.Exec(moveStatement(db, split+1)).Error, "timeout")
				return tx.Commit().Error
			}))
			exec(t, db, "%s", moveStatement(db, split+1))
		})
	}
}

func TestSetvalLeavesCachedValuesAndRestartDoesNot(t *testing.T) {
	t.Parallel()
	f, _ := newFleet(t, testenv.Shared(t, testenv.Postgres))
	db := f.shards[0]
	exec(t, db, "ALTER SEQUENCE orders_id_seq CACHE 100")
	require.NoError(t, db.Connection(func(session *gorm.DB) error {
		insert := func() int64 {
			var order oldOrder
			require.NoError(t, session.Session(&gorm.Session{NewDB: true}).Table("orders").Create(&order).Error)
			return order.ID
		}
		insert()
		exec(t, db, "SELECT setval('orders_id_seq', %d)", int64(split))
		require.Less(t, insert(), int64(split))
		exec(t, db, "%s", moveStatement(db, split+1))
		require.Greater(t, insert(), int64(split))
		return nil
	}))
}

func TestOffAnIdentityColumn(t *testing.T) {
	t.Parallel()
	f, databases := newFleet(t, testenv.Shared(t, testenv.Postgres))
	for i, db := range f.shards {
		exec(t, db, "DROP TABLE orders")
		exec(t, db, "CREATE TABLE orders (id BIGINT GENERATED ALWAYS AS IDENTITY (START %d) PRIMARY KEY, note TEXT)", 1+i*1_000_000)
	}
	f.start(func(shard int) (int64, error) { return f.insert(shard, 0) }, nil)
	f.step()
	for i, db := range f.shards {
		exec(t, db, "ALTER TABLE orders ALTER id SET GENERATED BY DEFAULT RESTART WITH %d", split+1+int64(i)*shardRange)
	}
	f.step()
	f.deploy(databases, segment.New(databases[0].Open(t)), func() (any, *int64) { o := new(segmentBelow); return o, &o.ID })
	f.step()
	f.finish()
}

package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

func openDurable(db *gorm.DB) []strategies.Strategy {
	return []strategies.Strategy{segment.Config{AssumeDurable: true}.New(db), ticket.Config{AssumeDurable: true}.New(db)}
}

// requireNoJump runs each event between the keys of new processes and of one that outlives all events.
// ticketGap is the numbers that AUTO_INCREMENT itself skips at each event.
func requireNoJump(t *testing.T, db *gorm.DB, ticketGap int, events ...func()) {
	tags := []string{"segment,step=1", "ticket", "segment,prefix=bounded,step=1,end=999999", "segment,prefix=cached"}
	f := newRewindFixture(t, tags, func() []strategies.Strategy { return openDurable(db) })
	survivor := f.startProcess()
	survivor.takeKeys(1)
	for i, event := range events {
		event()
		processes := []rewindProcess{f.startProcess(), survivor}
		processes[i%2].takeKeys(1)
		processes[1-i%2].takeKeys(1)
	}
	f.startProcess().takeKeys(1)
	time.Sleep(suspensionDelay)
	for i, gap := range []int{0, ticketGap, 0} {
		require.EqualValues(t, (2+gap)*len(events)+3, next(t, survivor.sequences[i]), tags[i])
	}
	require.EqualValues(t, len(events)+2, next(t, survivor.sequences[3]), "the cached block stays valid")
}

func TestDurableStoreRestartsWithoutAJump(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		server := testenv.StartSQL(t, kind)
		ticketGap := 0
		if kind == testenv.MariaDB {
			ticketGap = 1
		}
		requireNoJump(t, server.NewDatabase(t).Open(t), ticketGap, server.Restart, server.Restart)
	})
}

func TestDurableStoreFailsOverWithoutAJump(t *testing.T) {
	t.Parallel()
	onKinds(t, []testenv.Kind{testenv.MySQL, testenv.Postgres}, func(t *testing.T, kind testenv.Kind) {
		primary := testenv.StartPrimary(t, kind)
		replica, front := testenv.StartReplica(t, kind, primary.Addr), testenv.StartProxy(t, primary.Addr)
		primary.AcknowledgeSynchronously(t, replica)
		database := primary.NewDatabase(t)
		if kind == testenv.MySQL { // so that the replica's tables are younger than the primary's
			replica.Exec(t, "STOP REPLICA SQL_THREAD")
		}
		failOver := func() {
			var logFile, ignored string
			var position int64
			if kind == testenv.MySQL {
				require.NoError(t, primary.Admin.QueryRow("SHOW BINARY LOG STATUS").Scan(&logFile, &position, &ignored, &ignored, &ignored))
			}
			primary.Kill()
			if kind == testenv.MySQL { // a failover applies the relay log first
				time.Sleep(time.Second)
				replica.Exec(t, "START REPLICA SQL_THREAD")
				_, err := replica.Admin.Exec("DO SOURCE_POS_WAIT(?, ?, 60)", logFile, position)
				require.NoError(t, err)
			}
			replica.Promote(t)
			front.Point(replica.Addr)
		}
		requireNoJump(t, database.At(front.Addr).Open(t), 0, failOver, replica.Restart)
	})
}

func TestDurableStoreJumpsOnEvidenceOfALoss(t *testing.T) {
	t.Parallel()
	type Order struct {
		ID int64 `idgen:"segment,step=1"`
	}
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		server := testenv.StartSQL(t, kind)
		startProcess := func(database testenv.Database) *gorm.DB {
			db := database.Open(t)
			p := longTimeout.New(openDurable(db)...)
			t.Cleanup(func() { require.NoError(t, p.Close()) })
			require.NoError(t, db.Use(p))
			return db
		}
		// Only the old process can detect this case. A new one must detect the others.
		const belowLastKey = "counter below the last key"
		cases := map[string]func(testenv.Database, *gorm.DB){
			"table above the counter": func(_ testenv.Database, db *gorm.DB) {
				exec(t, db, "INSERT INTO orders VALUES (50)")
			},
			belowLastKey: func(_ testenv.Database, db *gorm.DB) {
				exec(t, db, "UPDATE idgen_segments SET max_id = 0")
			},
			"deleted counter": func(_ testenv.Database, db *gorm.DB) {
				exec(t, db, "DELETE FROM idgen_segments WHERE biz_type = 'default'")
			},
			"recreated table": func(database testenv.Database, _ *gorm.DB) {
				database.Load(t, database.Dump(t))
			},
		}
		databases, survivors := map[string]testenv.Database{}, map[string]*gorm.DB{}
		for name, causeLoss := range cases {
			databases[name] = server.NewDatabase(t)
			db := startProcess(databases[name])
			require.NoError(t, db.AutoMigrate(&Order{}))
			require.EqualValues(t, 1, fill[Order](t, db).ID)
			causeLoss(databases[name], db)
			survivors[name] = db
		}
		server.Restart()
		for name, db := range survivors {
			if name != belowLastKey {
				db = startProcess(databases[name])
			}
			var order Order
			testenv.WaitUntil(t, "a key", func() error { return idgen.Fill(db, &order) })
			require.Greater(t, order.ID, int64(1<<40), name)
		}
	})
}

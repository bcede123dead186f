package scenarios_test

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

type (
	DailyOrder struct {
		Number    string `gorm:"size:20;primaryKey" idgen:"segment,prefix=daily,format=<yyyyMMdd>-%04d,at=CreatedAt"`
		CreatedAt time.Time
	}
	UserOrder struct {
		ID     int64 `gorm:"primaryKey;autoIncrement:false" idgen:"ticket,prefix=user_order,shard=UserID,shards=4"`
		UserID int64
	}
	Customer struct {
		ID int64 `gorm:"primaryKey;autoIncrement:false" idgen:"segment,prefix=customer,step=1"`
	}
	// Shipment has a scope that a belongs-to save sets, and children whose scope is its key.
	Shipment struct {
		ID         int64 `gorm:"primaryKey;autoIncrement:false" idgen:"ticket,prefix=shipment"`
		CustomerID int64
		Customer   *Customer
		SerialNo   int64 `idgen:"segment,prefix=shipment,scope=CustomerID"`
		Parcels    []Parcel
	}
	Parcel struct {
		ID         int64 `gorm:"primaryKey;autoIncrement:false" idgen:"ticket,prefix=parcel"`
		ShipmentID int64
		Position   int64 `idgen:"segment,prefix=position,scope=ShipmentID"`
	}
	Receipt struct {
		TenantID string `gorm:"type:uuid;primaryKey"`
		SerialNo int64  `gorm:"primaryKey;autoIncrement:false" idgen:"gapless,prefix=receipt,scope=TenantID"`
	}
)

// runBehindPoolers gives scenario a database whose connections are limited to poolSize for all its users.
func runBehindPoolers(t *testing.T, poolSize int, scenario func(t *testing.T, db *gorm.DB, plugin *idgen.Plugin)) {
	poolers := map[string]func(*testing.T, testenv.Database) *gorm.DB{
		"PgBouncer": func(t *testing.T, database testenv.Database) *gorm.DB {
			return testenv.StartPgBouncer(t, database, poolSize).Open(t)
		},
		"pgxpool": func(t *testing.T, database testenv.Database) *gorm.DB {
			pool, err := pgxpool.New(t.Context(), fmt.Sprint(database.DSN(), "&pool_max_conns=", poolSize))
			require.NoError(t, err)
			t.Cleanup(pool.Close)
			return testenv.Open(t, database.Over(stdlib.OpenDBFromPool(pool)))
		},
	}
	for name, open := range poolers {
		t.Run(fmt.Sprint(name, " of ", poolSize), func(t *testing.T) {
			t.Parallel()
			db := open(t, testenv.NewDatabase(t, testenv.Postgres))
			plugin := idgen.Config{Timeout: longTimeout}.New(segment.New(db), ticket.New(db), gapless.New(db))
			t.Cleanup(func() { require.NoError(t, plugin.Close()) })
			require.NoError(t, db.Use(plugin))
			scenario(t, db, plugin)
		})
	}
}

func runConcurrently(t *testing.T, count int, work func(index int64) error) {
	t.Helper()
	errs := make([]error, count)
	var group sync.WaitGroup
	for i := range errs {
		group.Go(func() { errs[i] = work(int64(i)) })
	}
	group.Wait()
	require.NoError(t, cmp.Or(errs...))
}

func TestPlainCreatesNeedNoSecondPooledConnection(t *testing.T) {
	t.Parallel()
	for _, poolSize := range []int{1, 3} {
		runBehindPoolers(t, poolSize, func(t *testing.T, db *gorm.DB, plugin *idgen.Plugin) {
			require.NoError(t, plugin.Tag(&Order{}, "SerialNo", scopedSegment.buildTag("order")))
			require.NoError(t, db.AutoMigrate(&Order{}, &DailyOrder{}, &UserOrder{}, &Customer{}, &Shipment{}, &Parcel{}))
			const callerCount = 12
			runConcurrently(t, callerCount, func(index int64) error {
				shipment := Shipment{Customer: &Customer{}, Parcels: []Parcel{{}, {}}}
				err := errors.Join(
					db.Create(&Order{TenantID: index % 3}).Error,
					db.Model(&Order{}).Create(map[string]any{"tenant_id": index % 3}).Error,
					db.Create(&DailyOrder{}).Error,
					db.Create(&UserOrder{UserID: index}).Error,
					db.Create(&shipment).Error,
				)
				shipment.Parcels = append(shipment.Parcels, Parcel{})
				return cmp.Or(err, db.Save(&shipment).Error)
			})
			// No number was reserved twice for one row.
			for query, expected := range map[string]int64{
				"MAX(serial_no) FROM orders": 2 * callerCount / 3, "MAX(RIGHT(number, 4))::int FROM daily_orders": callerCount,
				"COUNT(*) FROM user_orders WHERE id % 4 = user_id % 4": callerCount, "SUM(serial_no) FROM shipments": callerCount,
				"SUM(position) FROM parcels": callerCount * (1 + 2 + 3), "MAX(id) FROM parcels": 3 * callerCount,
			} {
				var actual int64
				require.NoError(t, db.Raw("SELECT "+query).Scan(&actual).Error)
				require.Equal(t, expected, actual, query)
			}
		})
	}
}

func TestGaplessNeedsNoSecondPooledConnectionAfterReady(t *testing.T) {
	t.Parallel()
	runBehindPoolers(t, 1, func(t *testing.T, db *gorm.DB, plugin *idgen.Plugin) {
		require.NoError(t, plugin.Tag(&Order{}, "SerialNo", unscopedGapless.buildTag("order")))
		require.NoError(t, db.AutoMigrate(&Order{}, &Receipt{}))
		require.NoError(t, idgen.Validate(db, &Order{}, &Receipt{}))
		require.NoError(t, plugin.Ready(t.Context()))
		tenantID := uuid.NewString()
		spellings := []string{tenantID, strings.ToUpper(tenantID)}
		runConcurrently(t, 12, func(index int64) error {
			return db.Transaction(func(tx *gorm.DB) error {
				return cmp.Or(tx.Create(&Order{}).Error, tx.Create(&Receipt{TenantID: spellings[index%2]}).Error)
			})
		})
		var last []int64
		require.NoError(t, db.Raw("SELECT MAX(serial_no) FROM orders UNION ALL SELECT MAX(serial_no) FROM receipts").Scan(&last).Error)
		require.Equal(t, []int64{12, 12}, last)
	})
}

func TestRolledBackElectionOfASpellingIsNotCached(t *testing.T) {
	runMatrix(t, postgresOnly, []counterKind{scopedGapless}, func(f fixture) {
		first, second := f.startProcess(processOptions{}), f.startProcess(processOptions{})
		require.NoError(f, f.admin.AutoMigrate(&Receipt{}))
		lower := uuid.NewString()
		tx := first.db.Begin()
		for range 2 {
			require.NoError(f, tx.Create(&Receipt{TenantID: lower}).Error)
		}
		require.NoError(f, tx.Rollback().Error)
		for expected := int64(1); expected <= 4; expected += 2 {
			receipts := []Receipt{{TenantID: strings.ToUpper(lower)}, {TenantID: lower}}
			require.NoError(f, second.db.Create(&receipts[0]).Error)
			require.NoError(f, first.db.Create(&receipts[1]).Error)
			require.Equal(f, []int64{expected, expected + 1}, []int64{receipts[0].SerialNo, receipts[1].SerialNo})
		}
	})
}

// HookedOrder takes its tenant from its Note.
type HookedOrder struct {
	TenantID, Note int64
	SerialNo       int64 `idgen:"segment,prefix=hooked,scope=TenantID"`
}

func (o *HookedOrder) BeforeCreate(*gorm.DB) error {
	o.TenantID = o.Note
	return nil
}

func TestKeyIsReservedAgainIfAHookChangesItsScope(t *testing.T) {
	runMatrix(t, testenv.All, []counterKind{scopedSegment}, func(f fixture) {
		p := f.startProcess(processOptions{})
		require.NoError(f, f.admin.AutoMigrate(&HookedOrder{}))
		require.NoError(f, p.db.Create(&[]HookedOrder{{Note: 2}, {Note: 2}}).Error)
		orders := []HookedOrder{{TenantID: 1, Note: 2}, {TenantID: 3, Note: 3}, {Note: 3}}
		require.NoError(f, p.db.Create(&orders).Error)
		require.Equal(f, []HookedOrder{{2, 2, 3}, {3, 3, 1}, {3, 3, 2}}, orders)
	})
}

func TestGaplessCountsInTheTableThatSearchPathResolves(t *testing.T) {
	runMatrix(t, postgresOnly, []counterKind{scopedGapless}, func(f fixture) {
		f.execSQL("CREATE SCHEMA own", "CREATE SCHEMA bare", "CREATE TABLE own.idgen_counters (name varchar(128) PRIMARY KEY, last_number bigint NOT NULL)")
		f.createOrderTables("orders", "own.orders", "bare.orders")
		schemas := []string{"public", "own", "bare"}
		for round, firstIndex := range []int{0, 2} { // a process may start with any of them
			p := f.startProcess(processOptions{})
			for i := range schemas {
				index := (firstIndex + i) % len(schemas)
				require.NoError(f, p.db.Transaction(func(tx *gorm.DB) error {
					require.NoError(f, tx.Exec("SET LOCAL search_path = "+schemas[index]).Error)
					number, err := insertOrder(tx, int64(index))
					require.EqualValues(f, round+1, number, err)
					return err
				}))
			}
		}
		var names []string
		require.NoError(f, f.admin.Raw("SELECT 'own ' || name FROM own.idgen_counters UNION ALL SELECT name FROM idgen_counters ORDER BY 1").Scan(&names).Error)
		require.Equal(f, []string{"order,scope=0", "order,scope=2", "own order,scope=1"}, names)
	})
}

func TestGaplessKeepsNoConnectionOpen(t *testing.T) {
	runMatrix(t, testenv.Servers, []counterKind{scopedGapless}, func(f fixture) {
		f.createOrderTables("orders")
		p := f.startProcess(processOptions{})
		testenv.Pool(f.T, p.db).SetMaxIdleConns(0)
		p.requireReady(&Order{})
		p.createOrder(1)
		query := "SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE()"
		if f.database.Kind == testenv.Postgres {
			query = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'"
		}
		f.waitUntil("only the administrator is connected", func() bool {
			var count int
			require.NoError(f, f.admin.Raw(query).Scan(&count).Error)
			return count == 1
		})
	})
}

func TestReadyReportsAColumnThatCannotHoldTheKeys(t *testing.T) {
	runMatrix(t, testenv.Servers, allCounters, func(f fixture) {
		f.createDocumentTable("varchar(3)")
		p := f.startProcess(processOptions{codeFormat: "DOC-%04d"})
		require.NoError(f, idgen.Validate(p.db, &Document{}))
		for range 2 {
			require.ErrorIs(f, p.plugin.Ready(f.Context()), idgen.ErrInvalidTag)
		}
	})
}

func TestNewScopesAreScannedWhileTransactionsHoldThePool(t *testing.T) {
	runMatrix(t, postgresOnly, segmentCounters, func(f fixture) {
		f.createOrderTables("orders")
		f.insertRange("orders", "(3, %d)", 1, 40)
		db := testenv.StartPgBouncer(f.T, f.database, 2).Open(f.T)
		p := f.startProcess(processOptions{handles: []*gorm.DB{db}, store: f.admin})
		runConcurrently(f.T, 12, func(index int64) error {
			return db.Transaction(func(tx *gorm.DB) error {
				_, err := insertOrder(tx, index)
				return err
			})
		})
		require.Greater(f, p.createOrder(3), int64(41))
		require.Zero(f, p.plugin.Stats()[0].Errors)
	})
}

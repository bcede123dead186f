package scenarios_test

import (
	"cmp"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

var errRollback = errors.New("rollback requested by the test")

func TestCounterPassesImportedRowsAfterAtMostOneFailure(t *testing.T) {
	t.Parallel()
	const maxImported = 6
	importWithSQL := func(p process) process {
		p.insertRange("orders", "(1, %d)", 2, maxImported)
		return p
	}
	for _, test := range []struct {
		name            string
		importRows      func(process) process // returns the process that continues
		usesTransaction bool
	}{
		{"SQL", importWithSQL, false},
		{"SQL and transactions", importWithSQL, true},
		{"SQL and restart", func(p process) process {
			importWithSQL(p).closePlugin()
			return p.startProcess(processOptions{})
		}, false},
		{"Save", func(p process) process {
			for number := int64(2); number <= maxImported; number++ {
				require.NoError(p, p.db.Save(&Order{TenantID: 1, SerialNo: number}).Error)
			}
			return p
		}, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			runMatrix(t, testenv.All, allCounters, func(f fixture) {
				f.createOrderTables("orders")
				p := f.startProcess(processOptions{})
				require.EqualValues(f, 1, p.createOrder(1))
				p = test.importRows(p)

				var number int64
				create := func(db *gorm.DB) (err error) {
					number, err = insertOrder(db, 1)
					return err
				}
				attemptCreate := func() error {
					if test.usesTransaction {
						return p.db.Transaction(create)
					}
					return create(p.db)
				}
				if firstErr := attemptCreate(); firstErr != nil {
					require.NoError(f, attemptCreate(), "the first attempt failed with: %v", firstErr)
				}
				f.requireContinuation(maxImported, number)
				f.requireContinuation(number, p.createOrder(1))
			})
		})
	}
}

func TestCounterPassesImportedRowsAfterItsCorrectionRollsBack(t *testing.T) {
	runMatrix(t, testenv.All, allCounters, func(f fixture) {
		f.createOrderTables("orders")
		p := f.startProcess(processOptions{})
		p.createOrder(1)
		f.insertRange("orders", "(1, %d)", 2, 6)
		createAndRollBack := func(tx *gorm.DB) error {
			_, err := insertOrder(tx, 1)
			return cmp.Or(err, errRollback)
		}
		require.Error(f, p.db.Transaction(createAndRollBack)) // the one create that may fail
		require.ErrorIs(f, p.db.Transaction(createAndRollBack), errRollback)
		f.requireContinuation(6, p.createOrder(1))
	})
}

func TestNewProcessRepeatsNoNumberAfterCountersAreRewound(t *testing.T) {
	runMatrix(t, testenv.All, allCounters, func(f fixture) {
		counterTable := "idgen_segments"
		if f.isGapless {
			counterTable = "idgen_counters"
		}
		runProcess := func() (maxNumber int64) {
			p := f.startProcess(processOptions{})
			defer p.closePlugin()
			for range 3 {
				maxNumber = p.createOrder(1)
			}
			return maxNumber
		}
		f.createOrderTables("orders")
		runProcess()
		f.execSQL("CREATE TABLE counter_backup AS SELECT * FROM " + counterTable)
		maxStored := runProcess()
		// A data-only restore changes neither the server's nor the table's identity.
		f.execSQL("DELETE FROM "+counterTable, "INSERT INTO "+counterTable+" SELECT * FROM counter_backup")

		f.requireContinuation(maxStored, f.startProcess(processOptions{}).createOrder(1))
	})
}

func TestProcessDoesNotGenerateANumberThatItsCallerInserted(t *testing.T) {
	runMatrix(t, testenv.All, allCounters, func(f fixture) {
		f.createOrderTables("orders")
		p := f.startProcess(processOptions{})
		require.EqualValues(f, 1, p.createOrder(1))
		require.NoError(f, p.db.Create(&Order{TenantID: 1, SerialNo: 2}).Error)
		require.NoError(f, p.db.Create(&Order{TenantID: 1, SerialNo: 3}).Error)
		require.EqualValues(f, 4, p.createOrder(1))
	})
}

func TestRetryOnSQLiteDoesNotReuseKeysThatARollbackHasFreed(t *testing.T) {
	type Note struct {
		ID   int64 `gorm:"autoIncrement:false" idgen:"segment,prefix=note"`
		Text string

		TenantID int64
		Scoped   int64 `idgen:"segment,prefix=scoped_note,scope=TenantID"`
		Gapless  int64 `idgen:"gapless,prefix=gapless_note"`
	}
	runMatrix(t, []testenv.Kind{testenv.SQLite}, []counterKind{unscopedSegment}, func(f fixture) {
		require.NoError(f, f.admin.AutoMigrate(&Note{}))
		first, second := f.startProcess(processOptions{}), f.startProcess(processOptions{})
		note, competitor := Note{Text: "retried"}, Note{Text: "competitor"}
		tx := first.db.Begin()
		require.NoError(f, tx.Create(&note).Error)
		require.NoError(f, tx.Rollback().Error)
		require.NoError(f, second.db.Create(&competitor).Error)
		require.Equal(f, note.ID, competitor.ID)

		require.NoError(f, first.db.Save(&note).Error)
		var stored []Note
		require.NoError(f, f.admin.Order("id").Find(&stored).Error)
		require.Equal(f, []Note{competitor, note}, stored)
		require.Greater(f, note.Scoped, competitor.Scoped)
		require.Equal(f, competitor.Gapless+1, note.Gapless)
	})
}

func TestProcessesAgreeOnATruncatedCounterTable(t *testing.T) {
	runMatrix(t, testenv.Servers, []counterKind{unscopedSegment}, func(f fixture) {
		f.createOrderTables("orders")
		old, recent := f.startProcess(processOptions{}), f.startProcess(processOptions{})
		old.requireReady(&Order{})
		time.Sleep(1100 * time.Millisecond) // after which a process caches the table's id
		old.requireReady(&Order{})
		f.execSQL("TRUNCATE idgen_segments")
		countJumps := func() int64 { // Ready reads the whole state of a counter
			for range 3 {
				old.requireReady(&Order{})
				recent.requireReady(&Order{})
			}
			return old.plugin.Stats()[0].Jumps + recent.plugin.Stats()[0].Jumps
		}
		require.Equal(f, countJumps(), countJumps())
	})
}

package scenarios_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

type (
	CachedRow struct {
		ID int64 `gorm:"autoIncrement:false" idgen:"segment,prefix=cached"`
	}
	ScopedRow struct {
		TenantID int64 `gorm:"primaryKey;autoIncrement:false"`
		SerialNo int64 `gorm:"primaryKey;autoIncrement:false" idgen:"segment,prefix=scoped,scope=TenantID"`
	}
	GaplessRow struct {
		ID       int64 `gorm:"autoIncrement:false" idgen:"segment,prefix=cached"`
		TenantID int64 `gorm:"uniqueIndex:gapless_number"`
		SerialNo int64 `gorm:"uniqueIndex:gapless_number" idgen:"gapless,prefix=gapless,scope=TenantID"`
	}
	DraftRow struct {
		ID       int64  `gorm:"autoIncrement:false"`
		SerialNo *int64 `idgen:"gapless,prefix=draft,assign=manual"`
	}
	ShardedRow CachedRow
)

func (r ShardedRow) ShardTableName() string { return fmt.Sprint("sharded_rows_", r.ID%2) }

// BEGIN, INSERT and COMMIT are three requests. Each expectation is the minimum of several calls, because
// some checks run by the clock.
func TestCommonCallsSendNoExtraRequest(t *testing.T) {
	runMatrix(t, testenv.Servers, []counterKind{unscopedSegment}, func(f fixture) {
		require.NoError(f, f.admin.AutoMigrate(&CachedRow{}, &ScopedRow{}, &GaplessRow{}, &DraftRow{}))
		f.execSQL("CREATE TABLE sharded_rows_0 (id bigint PRIMARY KEY)", "CREATE TABLE sharded_rows_1 (id bigint PRIMARY KEY)")
		f.insertRange("draft_rows", "(%d, NULL)", 1, 100)
		proxy, isPostgres := testenv.StartProxy(f.T, f.database.Addr), f.database.Kind == testenv.Postgres
		dialector := f.database.At(proxy.Addr).Dialector()
		if !isPostgres { // or the driver would prepare each statement
			dialector = mysql.Open(f.database.At(proxy.Addr).DSN() + "&interpolateParams=true")
		}
		db := f.startProcess(processOptions{handles: []*gorm.DB{testenv.Open(f.T, dialector)}}).db
		var draftID int64
		for _, call := range []struct {
			name                      string
			postgresCount, mysqlCount int64
			run                       func() error
		}{
			{"a cached key", 3, 3, func() error { return db.Create(&CachedRow{}).Error }},
			{"two shard tables", 4, 4, func() error { return db.Create(make([]ShardedRow, 2)).Error }},
			{"a scope", 4, 4, func() error { return db.Create(&ScopedRow{TenantID: 1}).Error }},
			{"eight scopes", 4, 4, func() error {
				return db.Create([]ScopedRow{{1, 0}, {2, 0}, {3, 0}, {4, 0}, {5, 0}, {6, 0}, {7, 0}, {8, 0}}).Error
			}},
			{"gapless", 4, 4, func() error { return db.Create(&GaplessRow{}).Error }},
			{"a gapless upsert", 4, 4, func() error { return db.Clauses(clause.OnConflict{DoNothing: true}).Create(&GaplessRow{}).Error }},
			{"gapless in a transaction", 5, 6, func() error { return db.Transaction(func(tx *gorm.DB) error { return tx.Create(&GaplessRow{}).Error }) }},
			{"AssignKeys", 5, 5, func() error {
				draftID++
				return idgen.AssignKeys(db, &DraftRow{ID: draftID})
			}},
		} {
			expected, fewest := call.mysqlCount, int64(math.MaxInt64)
			if isPostgres {
				expected = call.postgresCount
			}
			for attempt := 0; attempt < 100 && (attempt < 3 || fewest > expected); attempt++ {
				before := proxy.Requests.Load()
				require.NoError(f, call.run())
				fewest = min(fewest, proxy.Requests.Load()-before)
			}
			assert.Equal(f, expected, fewest, call.name)
		}
	})
}

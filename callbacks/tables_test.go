package callbacks_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

func TestDenseKeysContinueAboveEachTable(t *testing.T) {
	t.Parallel()
	type Live struct {
		ID      int64  `idgen:"segment"`
		Ticket  int64  `gorm:"index" idgen:"ticket"`
		Counter int64  `gorm:"unique" idgen:"redis,mode=counter"`
		Number  string `gorm:"size:20;unique" idgen:"segment,prefix=number,format=ORD-%06d"`
	}
	onAll(t, func(f fixture) {
		for i, top := range []int64{50, 70000} {
			table := fmt.Sprint("live_", i)
			db := f.db.Table(table).Session(&gorm.Session{})
			require.NoError(f, db.AutoMigrate(&Live{}))
			f.ok(db.Create([]Live{{top, top, top, fmt.Sprintf("ORD-%06d", top)}, {1 << 60, 1 << 60, 1 << 60, "other"}}))
			var row Live
			require.NoError(f, db.Transaction(func(tx *gorm.DB) error { return tx.Create(&row).Error }))
			require.Equal(f, Live{top + 1, top + 1, top + 1, fmt.Sprintf("ORD-%06d", top+1)}, row)
		}
	})
}

func TestSoftDeletedRowsCount(t *testing.T) {
	t.Parallel()
	type Soft struct {
		gorm.Model `idgen:"segment"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Soft{})
		f.ok(f.db.Create(&Soft{gorm.Model{ID: 40}}))
		f.ok(f.db.Delete(&Soft{}, 40))
		var row Soft
		require.NoError(f, idgen.Fill(f.db, &row))
		require.EqualValues(f, 41, row.ID)
	})
}

func TestNoScanOfAnUnindexedColumn(t *testing.T) {
	t.Parallel()
	type Loose struct {
		ID     int64
		Number int64 `idgen:"segment"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Loose{})
		db, log := f.spied(true)
		f.ok(db.Create(&Loose{}))
		require.NotContains(f, strings.Join(log.take(), "\n"), "DESC")
	})
}

func TestFailureThatIsNoCollisionKeepsTheCache(t *testing.T) {
	t.Parallel()
	type Signup struct {
		ID    int32  `idgen:"segment,prefix=signup"`
		Email string `gorm:"size:20;unique"`
	}
	on(t, testenv.Servers, func(f fixture) {
		f.migrate(&Signup{})
		other := f.Open(f)
		f.use(other, other)
		f.ok(f.db.Create(&Signup{Email: "a"}))
		f.ok(other.Create(&Signup{Email: "b"}))
		require.Error(f, f.db.Create(&Signup{Email: "a"}).Error)
		row := Signup{Email: "c"}
		f.ok(f.db.Create(&row))
		require.EqualValues(f, 3, row.ID)
	})
}

func TestNarrowColumnUnderAWideField(t *testing.T) {
	t.Parallel()
	type Named struct {
		ID int64 `idgen:"segment,prefix=legacy"`
	}
	type Unnamed struct {
		ID int64 `idgen:"segment"`
	}
	on(t, testenv.Servers, func(f fixture) {
		f.ok(f.db.Exec("CREATE TABLE legacy (id INT PRIMARY KEY)"))
		f.ok(f.db.Exec("INSERT INTO legacy VALUES (?)", math.MaxInt32-1))
		require.ErrorContains(f, f.db.Table("legacy").Create(&Unnamed{}).Error, "the column is narrower than 64 bits")
		f.ok(f.db.Table("legacy").Create(&Named{}))
		require.ErrorIs(f, f.db.Table("legacy").Create(&Named{}).Error, idgen.ErrExhausted)
	})
}

func TestTableThatCannotBeReadLeavesTheTransactionWhole(t *testing.T) {
	t.Parallel()
	type Log struct {
		ID int64 `idgen:"segment"`
	}
	on(t, testenv.Servers, func(f fixture) {
		f.migrate(&Log{})
		writer := f.Database
		writer.User = "writer_" + f.Name
		f.ok(f.db.Exec("CREATE USER " + writer.User))
		f.ok(f.db.Exec("GRANT INSERT ON logs TO " + writer.User))
		db := writer.Open(f)
		f.use(db, f.db)
		require.NoError(f, db.Transaction(func(tx *gorm.DB) error {
			f.ok(tx.Exec("INSERT INTO logs (id) VALUES (500)"))
			return tx.Create(&Log{}).Error
		}))
		require.EqualValues(f, 2, f.count("logs"))
	})
}

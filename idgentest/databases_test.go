package idgentest_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/idgentest"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

type Parcel struct {
	ID     int64  `gorm:"primaryKey;autoIncrement:false" idgen:"segment,prefix=parcel"`
	Number int64  `gorm:"uniqueIndex" idgen:"gapless,prefix=parcel"`
	Token  string `gorm:"size:36;uniqueIndex" idgen:"uuid,version=4"`
	Label  string `gorm:"size:36"`
}

func (p Parcel) ShardTableName() string { return fmt.Sprint("parcels_", p.ID%2) }

func TestConsecutiveTestsShareDatabase(t *testing.T) {
	t.Parallel()
	for _, kind := range testenv.All {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			db := testenv.NewDatabase(t, kind).Open(t)
			require.NoError(t, errors.Join(db.Table("parcels_0").AutoMigrate(&Parcel{}), db.Table("parcels_1").AutoMigrate(&Parcel{})))
			for testIndex := range int64(3) {
				t.Run(fmt.Sprint(testIndex), func(t *testing.T) { checkSharedDatabase(t, db, 2*testIndex) })
			}
		})
	}
}

// checkSharedDatabase adds two rows to the rowCount rows of earlier tests, and leaves Fail in effect.
func checkSharedDatabase(t *testing.T, db *gorm.DB, rowCount int64) {
	ids := idgentest.New(t)
	require.NoError(t, errors.Join(db.Use(ids), ids.Tag(&Parcel{}, "Label", "ulid"), idgen.Validate(db, &Parcel{})))
	require.ErrorIs(t, db.Use(idgentest.New(t)), gorm.ErrRegistered, "the plugin of a running test is not replaced")

	parcels := make([]Parcel, 2)
	require.NoError(t, db.Create(parcels).Error)
	for i, parcel := range parcels {
		expected := rowCount + int64(i) + 1
		require.Equal(t, []int64{expected, expected}, []int64{parcel.ID, parcel.Number})
		require.Len(t, parcel.Label, 26)
		var fromTable Parcel
		routed := Parcel{ID: parcel.ID}
		require.NoError(t, errors.Join(db.Table(parcel.ShardTableName()).Take(&fromTable, parcel.ID).Error, db.Take(&routed).Error))
		require.Equal(t, []Parcel{parcel, parcel}, []Parcel{fromTable, routed})
	}

	cause := errors.New("no route to host")
	idgentest.Fail(t, ids, cause)
	require.ErrorIs(t, db.Create(&Parcel{}).Error, cause)
}

func TestSharedDatabaseTracksRollbackToSavepoint(t *testing.T) {
	t.Parallel()
	type Receipt struct {
		ID     int64
		Number int64 `gorm:"uniqueIndex" idgen:"gapless"`
	}
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	require.NoError(t, db.AutoMigrate(&Receipt{}))
	for testIndex := range int64(2) {
		t.Run(fmt.Sprint(testIndex), func(t *testing.T) {
			require.NoError(t, db.Use(idgentest.New(t)))
			var retried Receipt
			require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
				return errors.Join(
					tx.SavePoint("attempt").Error, tx.Create(&retried).Error, tx.RollbackTo("attempt").Error,
					tx.Create(&Receipt{}).Error, tx.Create(&retried).Error,
				)
			}))
			expected := 2*testIndex + 2
			require.Equal(t, Receipt{expected, expected}, retried)
		})
	}
}

func TestRandomIDsAreUniqueInEachSharedDatabase(t *testing.T) {
	t.Parallel()
	type Token struct {
		ID string `idgen:"nanoid"`
	}
	first, second := testenv.NewDatabase(t, testenv.SQLite).Open(t), testenv.NewDatabase(t, testenv.SQLite).Open(t)
	for testIndex, databases := range [][]*gorm.DB{{first}, {first}, {second}, {first, second}, {second}, {second, first}} {
		t.Run(fmt.Sprint(testIndex), func(t *testing.T) {
			ids := idgentest.New(t)
			for _, db := range databases {
				require.NoError(t, errors.Join(db.Use(ids), db.AutoMigrate(&Token{})))
			}
			for _, db := range databases {
				require.NoError(t, db.Create(&Token{}).Error)
			}
		})
	}
}

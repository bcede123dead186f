package callbacks_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

func TestSerializedKeys(t *testing.T) {
	t.Parallel()
	type Label struct {
		ID     string `gorm:"primaryKey;size:40;serializer:json" idgen:"uuid"`
		Number string `gorm:"size:40;unique;serializer:json" idgen:"segment,format=N%03d"`
		Name   string `gorm:"size:20;unique"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Label{})
		f.ok(f.db.Create(&Label{ID: "old", Number: "N050", Name: "b"}))
		for _, conflict := range []clause.OnConflict{{DoNothing: true}, {Columns: []clause.Column{{Name: "name"}}, DoUpdates: updateName}} {
			list := []Label{{Name: "a"}, {Name: "b"}}
			f.ok(f.db.Clauses(conflict).Create(&list))
			var stored []Label
			f.ok(f.db.Order("name").Find(&stored))
			require.Equal(f, stored, list)
			require.Equal(f, []string{"N051", "old"}, []string{list[0].Number, list[1].ID})
		}
	})
}

func TestChildrenWhoseKeysPointToZero(t *testing.T) {
	t.Parallel()
	type Leaf struct {
		ID     *int64 `idgen:"segment"`
		TreeID int64
	}
	type Bird struct {
		ID sql.NullInt64 `idgen:"segment"`
	}
	type Tree struct {
		ID     int64
		Leaves []Leaf
		Birds  []*Bird `gorm:"many2many:nests"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Tree{}, &Leaf{}, &Bird{})
		zero := new(int64)
		leaves := func() []Leaf { return []Leaf{{ID: zero}, {ID: zero}, {ID: new(int64)}} }
		tree := Tree{Leaves: leaves(), Birds: []*Bird{{sql.NullInt64{Valid: true}}, {sql.NullInt64{Valid: true}}}}
		f.ok(f.db.Create(&tree))
		tree.Leaves = append(tree.Leaves, leaves()...)
		f.ok(f.db.Save(&tree))
		require.NoError(f, f.db.Model(&tree).Association("Leaves").Append(leaves()))

		var stored Tree
		f.ok(f.db.Preload(clause.Associations).First(&stored))
		require.Len(f, stored.Leaves, 9)
		require.ElementsMatch(f, tree.Leaves, stored.Leaves)
		require.ElementsMatch(f, tree.Birds, stored.Birds)
		require.Zero(f, *zero)
	})
}

func TestTagInAStructThatGORMPassesOver(t *testing.T) {
	t.Parallel()
	type base struct {
		Number int64 `idgen:"segment"`
	}
	type loop struct{ *loop } //nolint:unused // only its type matters
	type Middle struct{ *base }
	type (
		Direct struct{ base }
		Deep   struct{ Middle }
		Waived struct {
			base `idgen:"-"`
			loop
		}
	)
	on(t, []testenv.Kind{testenv.SQLite}, func(f fixture) {
		for _, value := range []any{&Direct{base{}}, &Deep{}} {
			err := f.db.Create(value).Error
			require.ErrorIs(f, err, idgen.ErrInvalidTag)
			require.ErrorContains(f, err, "base.Number")
		}
		require.NoError(f, idgen.Validate(f.db, &Waived{base{}, loop{}}))
	})
}

func TestFormGetsTheKey(t *testing.T) {
	t.Parallel()
	type UserForm struct {
		ID          int64
		Email, Name string
	}
	type ShortForm struct {
		ID    int64
		Email string
	}
	type NarrowForm struct {
		ID          int8
		Email, Name string
	}
	onAll(t, func(f fixture) {
		f.migrate(&User{})
		model := f.db.Model(&User{}).Omit("Pets").Session(&gorm.Session{})
		one, short := UserForm{Email: "a"}, ShortForm{Email: "short"}
		f.ok(model.Create(&one))
		f.ok(model.Select("Email").Create(&short))
		list := []UserForm{{Email: "b"}, {Email: "a"}}
		f.ok(model.Clauses(clause.OnConflict{Columns: byEmail, DoUpdates: updateName}).Create(&list))
		f.requireOwnRows(User{ID: one.ID, Email: "a"}, User{ID: short.ID, Email: "short"}, User{ID: list[0].ID, Email: "b"}, User{ID: list[1].ID, Email: "a"})

		require.ErrorContains(f, model.Create(&NarrowForm{}).Error, "has no field ID int64")
		require.ErrorContains(f, model.Create(&ShortForm{}).Error, "has no field Name")
		require.ErrorContains(f, f.db.Model(&User{}).Create(&UserForm{}).Error, "has no field Pets", "GORM would panic")
	})
}

func TestNumbersContinueAboveOddText(t *testing.T) {
	t.Parallel()
	type Bill struct {
		ID      int64
		Invoice string `gorm:"size:20;unique" idgen:"segment,prefix=invoice,format=INV-%08d"`
		Code    string `gorm:"size:20;unique" idgen:"segment,prefix=code,format=C%03d"`
		Plain   string `gorm:"size:20;unique" idgen:"segment,prefix=plain"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Bill{})
		f.ok(f.db.Create([]Bill{{1, "INV-00000050", "C999", "9"}, {2, "INV-00000050-R", "C1000", "10"}}))
		var bill Bill
		require.NoError(f, idgen.Fill(f.db, &bill))
		require.Equal(f, Bill{0, "INV-00000051", "C1001", "11"}, bill)
	})
}

func TestPaddedNumberGrowsWhileItsColumnHoldsIt(t *testing.T) {
	t.Parallel()
	type Voucher struct {
		Code string `gorm:"primaryKey" idgen:"segment,prefix=voucher,format=C%03d"`
	}
	on(t, testenv.Servers, func(f fixture) {
		f.ok(f.db.Exec("CREATE TABLE vouchers (code VARCHAR(5) PRIMARY KEY)"))
		f.ok(f.db.Create(&Voucher{"C9998"}))
		var last Voucher
		f.ok(f.db.Create(&last))
		require.Equal(f, "C9999", last.Code)
		require.ErrorIs(f, f.db.Create(&Voucher{}).Error, idgen.ErrExhausted)
	})
}

func TestTriggerThatReplacesTheKey(t *testing.T) {
	t.Parallel()
	type Entry struct {
		ID   int64 `idgen:"segment"`
		Name string
	}
	on(t, []testenv.Kind{testenv.MariaDB, testenv.Postgres}, func(f fixture) {
		f.migrate(&Entry{})
		if f.Kind == testenv.Postgres {
			f.ok(f.db.Exec(`CREATE FUNCTION shift() RETURNS trigger LANGUAGE plpgsql AS
				'BEGIN IF NEW.name = ''skip'' THEN RETURN NULL; END IF; IF NEW.name <> ''kept'' THEN NEW.id = NEW.id + 500; END IF; RETURN NEW; END'`))
			f.ok(f.db.Exec("CREATE TRIGGER shift BEFORE INSERT ON entries FOR EACH ROW EXECUTE FUNCTION shift()"))
		} else {
			f.ok(f.db.Exec("CREATE TRIGGER shift BEFORE INSERT ON entries FOR EACH ROW SET NEW.id = NEW.id + 500"))
		}
		list, saved, row := []Entry{{}, {ID: 90}, {}}, []Entry{{}}, map[string]any{"ID": 0, "name": ""}
		f.ok(f.db.Create(&list))
		f.ok(f.db.Save(&saved))
		f.ok(f.db.Model(&Entry{}).Create(row))
		require.Equal(f, []Entry{{ID: 501}, {ID: 90}, {ID: 502}, {ID: 591}}, append(list, saved...))
		require.Equal(f, map[string]any{"ID": int64(592), "name": ""}, row)

		if f.Kind == testenv.Postgres {
			list = []Entry{{Name: "skip"}, {Name: "kept"}}
			f.ok(f.db.Create(&list))
			require.Equal(f, []Entry{{93, "skip"}, {94, "kept"}}, list, "no row gets its neighbour's key")
		}
	})
}

// renamed is a database that idgen does not know.
type renamed struct{ gorm.Dialector }

func (renamed) Name() string { return "sqlserver" }

func TestUnknownDialect(t *testing.T) {
	t.Parallel()
	type Coded struct {
		ID    int64  `gorm:"primaryKey;autoIncrement:false" idgen:"segment"`
		Email string `gorm:"unique"`
	}
	on(t, []testenv.Kind{testenv.SQLite}, func(f fixture) {
		f.migrate(&User{}, &Pet{}, &Coded{})
		f.ok(f.db.Create(&User{ID: 5000, Email: "old"}))
		f.ok(f.db.Create(&Coded{ID: 7, Email: "old"}))
		log := &spyLog{pool: testenv.Pool(f, f.Open(f))}
		db := testenv.Open(f, renamed{f.Over(&spyPool{spy{log.pool, log}})})
		f.use(db, testenv.NewDatabase(f, testenv.SQLite).Open(f))

		user := User{Email: "a", Pets: make([]Pet, 2)}
		f.ok(db.Create(&user))
		require.EqualValues(f, 5001, user.ID)
		list := []Coded{{Email: "new"}, {Email: "old"}}
		f.ok(db.Clauses(clause.OnConflict{DoNothing: true}).Create(&list))
		require.Equal(f, []Coded{{8, "new"}, {7, "old"}}, list)
		require.NotContains(f, strings.Join(log.take(), "\n"), "LIMIT")

		for _, db := range []*gorm.DB{db, db.Session(&gorm.Session{DryRun: true})} {
			err := db.Save(&[]Pet{user.Pets[0], {}}).Error
			require.ErrorIs(f, err, gorm.ErrUnsupportedDriver)
			require.ErrorContains(f, err, "autoIncrement:false")
		}
		require.NotContains(f, db.ToSQL(func(tx *gorm.DB) *gorm.DB { return tx.Save(&[]Pet{{}}) }), "CONFLICT")
	})
}

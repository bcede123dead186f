package callbacks_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

var (
	byEmail    = []clause.Column{{Name: "email"}}
	updateName = clause.AssignmentColumns([]string{"name"})
)

// upserts returns each way to handle a conflict on email that the database has.
func (f fixture) upserts() map[string][]clause.Expression {
	never := clause.Where{Exprs: []clause.Expression{gorm.Expr("1 = 0")}}
	forms := map[string][]clause.Expression{
		"DoUpdates":         {clause.OnConflict{Columns: byEmail, DoUpdates: updateName}},
		"DoUpdates of id":   {clause.OnConflict{Columns: byEmail, DoUpdates: clause.AssignmentColumns([]string{"id", "name"})}},
		"UpdateAll":         {clause.OnConflict{Columns: byEmail, UpdateAll: true}},
		"DoNothing":         {clause.OnConflict{DoNothing: true}},
		"DoNothing on":      {clause.OnConflict{Columns: byEmail, DoNothing: true}},
		"Where":             {clause.OnConflict{Columns: byEmail, DoUpdates: updateName, Where: never}},
		"Where, Returning":  {clause.OnConflict{Columns: byEmail, DoUpdates: updateName, Where: never}, clause.Returning{Columns: []clause.Column{{Name: "id"}}}},
		"Update, Returning": {clause.OnConflict{Columns: byEmail, DoUpdates: updateName}, clause.Returning{Columns: []clause.Column{{Name: "name"}}}},
	}
	switch f.Kind {
	case testenv.SQLite:
		forms["IGNORE"] = []clause.Expression{clause.Insert{Modifier: "OR IGNORE"}}
	case testenv.MySQL, testenv.MariaDB:
		forms["IGNORE"] = []clause.Expression{clause.Insert{Modifier: "IGNORE"}}
		forms["UpdateAll on any key"] = []clause.Expression{clause.OnConflict{UpdateAll: true}}
	}
	return forms
}

func TestRowThatMeetsAnotherGetsItsKey(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&User{}, &Pet{})
		for name, clauses := range f.upserts() {
			f.Run(name, func(t *testing.T) {
				f := f
				f.T = t
				reset := func() {
					f.ok(f.db.Exec("DELETE FROM pets"))
					f.ok(f.db.Exec("DELETE FROM users"))
					f.ok(f.db.Create(&User{ID: 5, Email: "b", Name: "old"}))
				}
				for _, preset := range []int64{0, 6} {
					reset()
					list := users("a", "b", "c")
					list[1].Pets, list[2].ID = []Pet{{Name: "of b"}}, preset
					f.ok(f.db.Clauses(clauses...).Create(&list))
					require.Equal(f, []int64{f.stored("a").ID, 5, f.stored("c").ID}, []int64{list[0].ID, list[1].ID, list[2].ID})
					require.EqualValues(f, 5, f.stored("b").ID)
					f.ok(f.db.First(&Pet{}, "user_id = 5"))
				}

				reset()
				one := User{Email: "b"}
				f.ok(f.db.Clauses(clauses...).Create(&one))
				require.EqualValues(f, 5, one.ID)

				if len(clauses) == 1 { // GORM cannot return rows into a list of maps
					rows := []map[string]any{{"email": "a", "name": "x"}, {"email": "b", "name": "x"}, {"email": "c", "name": "x"}}
					f.ok(f.db.Model(&User{}).Clauses(clauses...).Create(&rows))
					require.Equal(f, []any{f.stored("a").ID, int64(5), f.stored("c").ID}, []any{rows[0]["id"], rows[1]["id"], rows[2]["id"]})
				}
			})
		}
	})
}

func TestUpsertOnAnIndexThatTheModelDoesNotDeclare(t *testing.T) {
	t.Parallel()
	type Account struct {
		ID     uint64 `gorm:"primaryKey;autoIncrement:false" idgen:"snowflake"`
		Tenant int
		Login  string `gorm:"size:20"`
		Visits int
	}
	onAll(t, func(f fixture) {
		f.migrate(&Account{})
		f.ok(f.db.Exec("CREATE UNIQUE INDEX logins ON accounts (tenant, login)"))
		f.ok(f.db.Create(&Account{ID: 5, Tenant: 1, Login: "bob"}))
		list := []Account{{Tenant: 2, Login: "bob"}, {Tenant: 1, Login: "bob"}, {Tenant: 2, Login: "bob"}, {Tenant: 1, Login: "bob"}}
		if f.Kind == testenv.MySQL || f.Kind == testenv.MariaDB {
			list[3].Login = "BOB" // equal by the collation
		}
		f.ok(f.db.Clauses(clause.OnConflict{DoNothing: true}).Create(&list))
		require.Equal(f, []uint64{list[0].ID, 5, list[0].ID, 5}, []uint64{list[0].ID, list[1].ID, list[2].ID, list[3].ID})
		require.EqualValues(f, 2, f.count("accounts"))

		many := make([]Account, 700)
		for i := range many {
			many[i] = Account{Tenant: i % 350, Login: "many"}
		}
		f.ok(f.db.Clauses(clause.OnConflict{DoNothing: true}).Create(&many))
		for i := range 350 {
			require.NotZero(f, many[i].ID)
			require.Equal(f, many[i].ID, many[i+350].ID)
		}
	})
}

func TestUpsertOnAnIndexThatIsNewerThanTheProcess(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&User{}, &Pet{})
		f.ok(f.db.Exec("CREATE TABLE late_pets (id BIGINT PRIMARY KEY, user_id BIGINT, name VARCHAR(20))"))
		db := f.db.Table("late_pets").Clauses(clause.OnConflict{DoNothing: true}).Session(&gorm.Session{})
		old := Pet{Name: "a"}
		f.ok(db.Create(&old))
		f.ok(f.db.Exec("CREATE UNIQUE INDEX names ON late_pets (name)"))
		list := []Pet{{Name: "a"}, {ID: 7, Name: "b"}}
		f.ok(db.Create(&list))
		require.Equal(f, old.ID, list[0].ID)
	})
}

func TestUpsertOnPartialAndExpressionIndexes(t *testing.T) {
	t.Parallel()
	type Member struct {
		ID    int64 `idgen:"segment,start=1000"`
		Email string
		Name  string
		Gone  bool
	}
	on(t, []testenv.Kind{testenv.SQLite, testenv.Postgres}, func(f fixture) {
		f.migrate(&Member{})
		f.ok(f.db.Exec("CREATE UNIQUE INDEX live ON members (email) WHERE NOT gone"))
		f.ok(f.db.Exec("CREATE UNIQUE INDEX names ON members (lower(name))"))
		f.ok(f.db.Create([]Member{{4, "a", "four", true}, {5, "a", "five", false}, {6, "a", "six", true}}))

		list := []Member{{Email: "a", Name: "x"}, {ID: 9, Email: "b", Name: "y"}}
		live := clause.Where{Exprs: []clause.Expression{gorm.Expr("NOT gone")}}
		f.ok(f.db.Clauses(clause.OnConflict{Columns: byEmail, TargetWhere: live, DoUpdates: updateName}).Create(&list))
		require.EqualValues(f, 5, list[0].ID)

		skipped := Member{Email: "c", Name: "FOUR"}
		f.ok(f.db.Clauses(clause.OnConflict{DoNothing: true}).Create(&skipped))
		require.Zero(f, skipped.ID)

		updated := Member{Email: "c", Name: "FOUR"}
		f.ok(f.db.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "lower(name)", Raw: true}}, DoUpdates: updateName}).Create(&updated))
		require.EqualValues(f, 4, updated.ID)
	})
}

func TestUpsertWhoseRowCannotBeFoundIsAnError(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&User{})
		f.ok(f.db.Create(&User{ID: 5, Email: "b"}))
		list := []User{{Email: "b"}, {ID: 6, Email: "c"}}
		rename := clause.OnConflict{Columns: byEmail, DoUpdates: clause.Assignments(map[string]any{"email": "renamed"})}
		require.ErrorContains(f, f.db.Clauses(rename).Create(&list).Error, "no unique index finds")
		require.Zero(f, list[0].ID)
		require.EqualValues(f, 5, f.stored("b").ID)
	})
}

func TestUpsertOnANamedConstraint(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.Postgres}, func(f fixture) {
		f.migrate(&User{})
		f.ok(f.db.Exec("ALTER TABLE users ADD CONSTRAINT one_name UNIQUE (name)"))
		f.ok(f.db.Create(&User{ID: 5, Email: "a", Name: "taken"}))
		list := []User{{Email: "b", Name: "taken"}, {Email: "c"}}
		f.ok(f.db.Clauses(clause.OnConflict{OnConstraint: "one_name", DoNothing: true}).Create(&list))
		require.EqualValues(f, 5, list[0].ID)
		f.requireOwnRows(list[1])
	})
}

func TestUpsertFindsARowNewerThanItsSnapshot(t *testing.T) {
	t.Parallel()
	on(t, testenv.Servers, func(f fixture) {
		f.migrate(&User{})
		require.NoError(f, f.db.Transaction(func(tx *gorm.DB) error {
			if f.Kind == testenv.MariaDB {
				f.ok(tx.Exec("SET innodb_snapshot_isolation = OFF")) // the next test has ON
			}
			f.ok(tx.Find(&[]User{}))
			f.ok(f.db.Create(&User{ID: 5, Email: "b"}))
			late := User{Email: "b"}
			f.ok(tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&late))
			require.EqualValues(f, 5, late.ID)
			return nil
		}))
	})
}

// MariaDB rejects this INSERT with or without the plugin.
func TestUpsertCanBeRetriedAfterASnapshotIsolationError(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.MariaDB}, func(f fixture) {
		f.migrate(&User{})
		late := User{Email: "b"}
		require.ErrorContains(f, f.db.Transaction(func(tx *gorm.DB) error {
			f.ok(tx.Exec("SET innodb_snapshot_isolation = ON"))
			f.ok(tx.Find(&[]User{}))
			f.ok(f.db.Create(&User{ID: 5, Email: "b"}))
			return tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&late).Error
		}), "Error 1020")
		require.Zero(f, late.ID)
		f.ok(f.db.Clauses(clause.OnConflict{DoNothing: true}).Create(&late))
		require.EqualValues(f, 5, late.ID)
	})
}

func TestGeneratedKeyThatTheTableHoldsHarmsNoRow(t *testing.T) {
	t.Parallel()
	for _, skip := range []bool{false, true} {
		t.Run(fmt.Sprint("SkipDefaultTransaction ", skip), func(t *testing.T) {
			onAll(t, func(f fixture) {
				f.migrate(&User{}, &Pet{})
				db := f.db.Session(&gorm.Session{SkipDefaultTransaction: skip})
				owner := User{Email: "owner", Pets: make([]Pet, 1)}
				f.ok(db.Create(&owner))

				forms := map[string]func(int) error{
					"Save of new rows":   func(int) error { return db.Save(&[]Pet{{Name: "thief"}}).Error },
					"Save of mixed rows": func(int) error { return db.Save(&[]Pet{owner.Pets[0], {Name: "thief"}}).Error },
					"DoNothing": func(int) error {
						return db.Clauses(clause.OnConflict{DoNothing: true}).Create(&[]Pet{{ID: 3}, {}}).Error
					},
					"has many":        func(i int) error { return db.Create(&User{Email: fmt.Sprint(i), Pets: make([]Pet, 1)}).Error },
					"has many, mixed": func(i int) error { return db.Create(&User{Email: fmt.Sprint(i), Pets: []Pet{{ID: 2}, {}}}).Error },
				}
				i, otherWriter := 0, f.Open(f)
				for name, create := range forms {
					// Another writer takes the next key, as AUTO_INCREMENT would.
					last := Pet{}
					f.ok(db.Create(&last))
					victim := Pet{ID: last.ID + 1, UserID: &owner.ID, Name: "victim"}
					f.ok(otherWriter.Create(&victim))
					f.ok(otherWriter.Create(&Pet{ID: last.ID + 50}))

					require.Error(f, create(i), name)
					var stored Pet
					f.ok(db.First(&stored, victim.ID))
					require.Equal(f, victim, stored, name)
					require.NoError(f, create(i+1), "%s: the retry goes on above the table's keys", name)
					f.ok(db.First(&Pet{}, last.ID+51))
					i += 2
				}
			})
		})
	}
}

func TestHashedUUIDMeetsItsOwnRow(t *testing.T) {
	t.Parallel()
	type Page struct {
		ID    string `gorm:"size:36" idgen:"uuid,version=5,from=URL,namespace=url"`
		URL   string
		Title string `gorm:"size:20"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Page{})
		first, second := []Page{{URL: "a", Title: "old"}}, []Page{{URL: "a", Title: "new"}, {URL: "b"}}
		f.ok(f.db.Save(&first))
		f.ok(f.db.Save(&second))
		require.Equal(f, first[0].ID, second[0].ID)
		var stored []Page
		f.ok(f.db.Order("url").Find(&stored))
		require.Equal(f, second, stored)

		f.ok(f.db.Exec("CREATE UNIQUE INDEX titles ON pages (title)"))
		other := Page{URL: "c", Title: "new"}
		f.ok(f.db.Clauses(clause.OnConflict{DoNothing: true}).Create(&other))
		require.Equal(f, first[0].ID, other.ID)
	})
}

func TestExistingRowKeepsItsNumber(t *testing.T) {
	t.Parallel()
	type Order struct {
		ID     int64  `idgen:"segment,start=1000"`
		Number string `gorm:"size:30;uniqueIndex" idgen:"segment,prefix=number,format=ORD-%06d"`
		Token  string `idgen:"uuid"`
		Note   string
	}
	onAll(t, func(f fixture) {
		f.migrate(&Order{})
		old := make([]Order, 2)
		f.ok(f.db.Create(&old))
		check := func(list []Order) {
			for _, order := range list {
				var stored Order
				f.ok(f.db.First(&stored, order.ID))
				require.Equal(f, stored, order)
				require.NotEmpty(f, order.Number)
			}
		}

		list := []Order{{ID: old[0].ID, Note: "all generated"}, {Note: "new"}, {ID: 7, Note: "new, with a key"}}
		f.ok(f.db.Save(&list))
		check(list)
		require.Equal(f, Order{old[0].ID, old[0].Number, old[0].Token, "all generated"}, list[0])

		list = []Order{{ID: old[0].ID, Note: "mixed"}, {ID: old[1].ID, Number: "chosen", Note: "mixed"}, {}}
		f.ok(f.db.Save(&list))
		check(list)
		require.Equal(f, []string{old[0].Number, "chosen"}, []string{list[0].Number, list[1].Number})

		only := Order{ID: old[0].ID}
		f.ok(f.db.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "id"}}, DoUpdates: clause.AssignmentColumns([]string{"number"})}).Create(&only))
		require.Equal(f, old[0].Number, only.Number)

		f.ok(f.db.Select("ID", "Note").Save(&[]Order{{ID: old[0].ID, Number: "not selected"}}))
		f.ok(f.db.First(&Order{}, "number = ?", old[0].Number))
	})
}

func TestUpsertOnACompositeKey(t *testing.T) {
	t.Parallel()
	type Event struct {
		Tenant    int64  `gorm:"primaryKey;autoIncrement:false"`
		CreatedAt int64  `gorm:"primaryKey;autoIncrement:false"`
		ID        int64  `gorm:"primaryKey;autoIncrement:false" idgen:"segment"`
		Name      string `gorm:"size:20;unique"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Event{})
		f.ok(f.db.Create(&Event{Tenant: 1, ID: 500, Name: "b"}))
		list := []Event{{Tenant: 1, Name: "a"}, {Tenant: 1, Name: "b"}, {Tenant: 2, Name: "c"}}
		f.ok(f.db.Clauses(clause.OnConflict{DoNothing: true}).Create(&list))
		require.Equal(f, []int64{501, 500, 503}, []int64{list[0].ID, list[1].ID, list[2].ID})
	})
}

// One changed row counts as 2 and one unchanged row as 0, like two inserts.
func TestChangedAndUnchangedRowAreNotTakenForInserts(t *testing.T) {
	t.Parallel()
	type Numbered struct {
		ID     int64
		Number int64  `idgen:"segment"`
		Email  string `gorm:"size:20;unique"`
		Name   string
	}
	onAll(t, func(f fixture) {
		f.migrate(&User{}, &Numbered{})
		conflict := clause.OnConflict{Columns: byEmail, DoUpdates: updateName}
		f.ok(f.db.Create([]User{{ID: 5, Email: "a", Name: "old"}, {ID: 6, Email: "b", Name: "new"}}))
		list := users("a", "b", "c")
		f.ok(f.db.Clauses(conflict).Create(&list))
		require.Equal(f, []int64{5, 6, f.stored("c").ID}, []int64{list[0].ID, list[1].ID, list[2].ID})

		f.ok(f.db.Create([]Numbered{{Number: 50, Email: "a", Name: "old"}, {Number: 60, Email: "b"}}))
		numbered := []Numbered{{Email: "a"}, {Email: "b"}, {Email: "c"}}
		f.ok(f.db.Clauses(conflict).Create(&numbered))
		require.Equal(f, []int64{50, 60, 63}, []int64{numbered[0].Number, numbered[1].Number, numbered[2].Number})
	})
}

func TestCollisionIsAnErrorInEveryUpsert(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&User{})
		f.ok(f.db.Create(&User{ID: 5, Email: "met"}))
		otherWriter := f.Open(f)
		for name, clauses := range f.upserts() {
			for _, email := range []string{"thief", "met"} {
				last := User{Email: name + email}
				f.ok(f.db.Create(&last))
				victim := User{ID: last.ID + 2, Email: "victim of " + last.Email, Name: "victim"}
				f.ok(otherWriter.Create(&victim))
				list := users("beside "+last.Email, email)
				if err := f.db.Clauses(clauses...).Create(&list).Error; err == nil {
					require.Equal(f, User{ID: 5, Email: "met", Name: "new"}, list[1], "%s: only a key that was not needed may pass", name)
				} else {
					require.Zero(f, f.stored(list[0].Email), name)
					if f.Kind == testenv.MySQL || f.Kind == testenv.MariaDB {
						require.ErrorIs(f, err, gorm.ErrDuplicatedKey, name)
					}
				}
				require.Equal(f, victim, f.stored(victim.Email), name)
			}
		}
	})
}

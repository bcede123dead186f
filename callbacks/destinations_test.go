package callbacks_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
)

func TestEveryDestinationIsFilledInOrderByOneRequest(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&User{}, &Pet{})
		for name, form := range map[string]struct {
			rows, requests int64
			create         func(list []User) error
		}{
			"pointer":            {1, 1, func(l []User) error { return f.db.Create(&l[0]).Error }},
			"pointer to pointer": {1, 1, func(l []User) error { return f.db.Create(new(&l[0])).Error }},
			"slice":              {3, 1, func(l []User) error { return f.db.Create(l).Error }},
			"pointer to slice":   {3, 1, func(l []User) error { return f.db.Create(&l).Error }},
			"pointers":           {2, 1, func(l []User) error { return f.db.Create([]*User{&l[0], &l[1]}).Error }},
			"array":              {3, 1, func(l []User) error { return f.db.Create((*[3]User)(l)).Error }},
			"batches":            {5, 3, func(l []User) error { return f.db.CreateInBatches(l, 2).Error }},
			"Save":               {1, 1, func(l []User) error { return f.db.Save(&l[0]).Error }},
			"Save slice":         {3, 1, func(l []User) error { return f.db.Save(&l).Error }},
			"FirstOrCreate":      {1, 1, func(l []User) error { return f.db.FirstOrCreate(&l[0], User{Email: l[0].Email}).Error }},
			"generics":           {1, 1, func(l []User) error { return gorm.G[User](f.db).Create(f.Context(), &l[0]) }},
			"generic batches":    {4, 2, func(l []User) error { return gorm.G[User](f.db).CreateInBatches(f.Context(), &l, 2) }},
			"SkipHooks":          {2, 1, func(l []User) error { return f.db.Session(&gorm.Session{SkipHooks: true}).Create(l).Error }},
			"Returning":          {2, 1, func(l []User) error { return f.db.Clauses(clause.Returning{}).Create(&l).Error }},
			"Connection": {2, 1, func(l []User) error {
				return f.db.Connection(func(tx *gorm.DB) error { return tx.Create(l).Error })
			}},
		} {
			list := make([]User, form.rows)
			for i := range list {
				list[i].Email = fmt.Sprint(name, i)
			}
			before := f.reservations()
			require.NoError(f, form.create(list), name)
			require.Equal(f, form.requests, f.reservations()-before, name)
			f.requireOwnRows(list...)
			for i := range list {
				require.Equal(f, list[0].ID+int64(i), list[i].ID, name)
			}
		}
		// By reflection, because the oldest supported GORM has no Set.
		if set := reflect.ValueOf(gorm.G[User](f.db)).MethodByName("Set"); set.IsValid() {
			email := clause.Assignment{Column: clause.Column{Name: "email"}, Value: "set"}
			creator := set.Call([]reflect.Value{reflect.ValueOf(email)})[0].Interface().(interface{ Create(context.Context) error })
			require.NoError(f, creator.Create(f.Context()))
			f.requireOwnRows(f.stored("set"))
		}
	})
}

func TestCallersKeysAreKept(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&User{})
		list := []User{{Email: "a"}, {ID: 7, Email: "b"}, {Email: "c"}}
		f.ok(f.db.Create(&list))
		f.requireOwnRows(list[0], list[2])
		require.EqualValues(f, 7, list[1].ID)
		require.EqualValues(f, 7, f.stored("b").ID)
		f.ok(f.db.Create(User{ID: 8, Email: "by value"}))
	})
}

func TestDryRunFillsAndTouchesNoTable(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		db, log := f.spied(true)
		list := users("a", "b")
		query := db.ToSQL(func(tx *gorm.DB) *gorm.DB { return tx.Save(&list) })
		require.Contains(f, query, "1001")
		require.EqualValues(f, 1000, list[0].ID)
		require.Empty(f, log.take())
	})
}

func TestBadDestinationsAreErrors(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&User{}, &Pet{})
		good, other := &User{}, &Pet{}
		for name, result := range map[string]*gorm.DB{
			"nil":              f.db.Create((*User)(nil)),
			"nil element":      f.db.Create([]*User{good, nil}),
			"by value":         f.db.Create(User{}),
			"array by value":   f.db.Create([1]User{}),
			"empty":            f.db.Create([]User{}),
			"another model":    f.db.Model(&User{}).Create(other),
			"nil map":          f.db.Model(&User{}).Create(map[string]any(nil)),
			"other map":        f.db.Model(&User{}).Create(map[string]string{"name": "a"}),
			"list of anything": f.db.Model(&User{}).Create([]any{good}),
		} {
			require.Error(f, result.Error, name)
		}
		require.Zero(f, good.ID+other.ID+f.count("users"))
	})
}

func TestSelectAndOmit(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&User{})
		omitted := User{Email: "omitted"}
		f.ok(f.db.Omit("ID").Create(&omitted))
		require.EqualValues(f, 1, omitted.ID, "the database's own key")

		selects := append(make([]string, 0, 4), "Email")
		session := f.db.Select(selects).Session(&gorm.Session{})
		list := users("a", "b")
		f.ok(session.Create(&list[0]))
		result := session.Create(&list[1])
		f.ok(result)
		f.requireOwnRows(list...)
		require.Empty(f, f.stored("a").Name)
		require.Equal(f, []string{"Email", ""}, selects[:2])
		require.Equal(f, []string{"Email"}, result.Statement.Selects)
	})
}

func TestFailedCreateClearsOnlyOurKeys(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&User{}, &Hooked{})
		f.ok(f.db.Create(&User{Email: "taken"}))
		list := []User{{Email: "a"}, {ID: 7, Email: "b"}, {Email: "taken"}}
		require.Error(f, f.db.Create(&list).Error)
		require.Equal(f, []int64{0, 7, 0}, []int64{list[0].ID, list[1].ID, list[2].ID})

		row := map[string]any{"email": "taken"}
		require.Error(f, f.db.Model(&User{}).Create(row).Error)
		require.Equal(f, map[string]any{"email": "taken"}, row)

		filled := User{Email: "taken"}
		require.NoError(f, idgen.Fill(f.db, &filled))
		key := filled.ID
		require.Error(f, f.db.Create(&filled).Error)
		require.Equal(f, key, filled.ID, "after Fill the key is the caller's")

		refused := errors.New("refused")
		for _, h := range []Hooked{{Before: func(*Hooked) error { return refused }}, {After: refused}} {
			require.ErrorIs(f, f.db.Create(&h).Error, refused)
			require.Zero(f, h.ID)
		}
		stays := Hooked{After: refused}
		require.Error(f, f.db.Session(&gorm.Session{SkipDefaultTransaction: true}).Create(&stays).Error)
		f.ok(f.db.First(&Hooked{}, "id = ?", stays.ID))
	})
}

func TestHookMayReplaceOrEmptyTheKey(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Hooked{})
		setTo := func(id int64) func(*Hooked) error { return func(h *Hooked) error { h.ID = id; return nil } }
		rows := []Hooked{{Before: setTo(7)}, {Before: setTo(0)}}
		f.ok(f.db.Create(&rows))
		require.EqualValues(f, 7, rows[0].ID)
		require.Greater(f, rows[1].ID, rows[1].Seen)

		again := []Hooked{{Before: setTo(7)}}
		require.Error(f, f.db.Create(&again).Error)
		require.EqualValues(f, 7, again[0].ID)
		again[0].ID = 0
		f.ok(f.db.Save(&again))
	})
}

type Choosy struct {
	ID           int64 `idgen:"segment,start=1000"`
	Name         string
	choose, omit string
}

func (c *Choosy) BeforeCreate(tx *gorm.DB) error {
	if c.omit != "" {
		tx.Statement.Omit(c.omit)
	} else {
		tx.Statement.Select(c.choose)
	}
	return nil
}

func TestHookMaySelectAndOmit(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Choosy{})
		omitted, selected := Choosy{Name: "a", omit: "ID"}, Choosy{Name: "b", choose: "Name"}
		for _, row := range []*Choosy{&omitted, &selected} {
			f.ok(f.db.Create(row))
			f.ok(f.db.First(&Choosy{}, "id = ? AND name = ?", row.ID, row.Name))
		}
		require.Equal(f, []int64{1, 1001}, []int64{omitted.ID, selected.ID})
	})
}

func TestMaps(t *testing.T) {
	t.Parallel()
	type Defaulted struct {
		ID   int64 `idgen:"segment,start=1000"`
		Name string
		Rank int `gorm:"default:(1+1)"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&User{}, &Defaulted{})
		loose := "Id"
		if stmt := (&gorm.Statement{DB: f.db}); stmt.Parse(&User{}) == nil && stmt.Schema.LookUpField(loose) == nil {
			loose = "ID" // the oldest supported GORM knows only the exact names
		}
		spellings := func(group string) (rows []map[string]any) {
			for i, row := range []map[string]any{{}, {"ID": 0}, {"id": 0}, {"id": nil}, {"ID": nil, "id": new(int64)}, {loose: ""}} {
				row["Email"] = fmt.Sprint(group, i)
				rows = append(rows, row)
			}
			return rows
		}
		check := func(rows []map[string]any) {
			require.Len(f, rows, 6)
			for _, row := range rows {
				require.Len(f, row, 2)
				for name, value := range row {
					if key, ok := value.(int64); name != "Email" {
						require.True(f, ok)
						f.requireOwnRows(User{ID: key, Email: fmt.Sprint(row["Email"])})
					}
				}
			}
		}
		singles, pointers, list, pointed, batches := spellings("a"), spellings("b"), spellings("c"), spellings("d"), spellings("e")
		for i := range singles {
			f.ok(f.db.Model(&User{}).Create(singles[i]))
			f.ok(f.db.Model(&User{}).Create(&pointers[i]))
		}
		f.ok(f.db.Model(&User{}).Create(list))
		f.ok(f.db.Model(&User{}).Create(&pointed))
		f.ok(f.db.Model(&User{}).CreateInBatches(batches, 4))
		for _, rows := range [][]map[string]any{singles, pointers, list, pointed, batches} {
			check(rows)
		}

		preset := []map[string]any{{"ID": 7, "email": "f"}, {"email": "g"}, {"id": gorm.Expr("4 + 4"), "email": "h"}}
		f.ok(f.db.Model(&User{}).Create(preset))
		require.Equal(f, 7, preset[0]["ID"])
		require.Equal(f, []any{int64(7), preset[1]["id"], int64(8)}, []any{f.stored("f").ID, f.stored("g").ID, f.stored("h").ID})

		defaulted := []map[string]any{{"name": "a"}, {"name": "b"}}
		f.ok(f.db.Model(&Defaulted{}).Create(&defaulted))
		require.Len(f, defaulted, 2)

		before := f.reservations()
		f.ok(f.db.Table("users").Create(map[string]any{"id": 9, "email": "no model"}))
		require.Equal(f, before, f.reservations())
	})
}

func TestFill(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		parcels := []Parcel{{Zone: 3}, {ID: 7}}
		require.NoError(f, idgen.Fill(f.db, parcels))
		require.Equal(f, []Parcel{{ID: 1, Stamp: parcels[0].Stamp, Label: "3", Zone: 3}, {ID: 7, Stamp: parcels[0].Stamp + 1, Label: "4"}}, parcels)

		row := map[string]any{}
		require.NoError(f, idgen.Fill(f.db.Model(&User{}), row))
		require.Equal(f, map[string]any{"id": int64(firstKey)}, row)

		bad := Parcel{Zone: -1}
		require.ErrorContains(f, idgen.Fill(f.db, &bad), "Zone is -1")
		require.Zero(f, bad.ID)
		require.ErrorContains(f, idgen.Fill(f.db, row), "needs a model")
		require.ErrorContains(f, idgen.Fill(f.db, nil), "needs a model")
		require.ErrorContains(f, idgen.Fill(f.db, User{}), "pass a pointer")
		require.ErrorContains(f, idgen.Fill(f.Open(f), &User{}), "db.Use")
	})
}

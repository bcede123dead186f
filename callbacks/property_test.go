package callbacks_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

// After a create returns nil, the key in the caller's value is the key of its row, and no other
// row was harmed. After an error the keys are as the caller set them.
func TestTheRuleHoldsAfterEveryStep(t *testing.T) {
	t.Parallel()
	fixedSeeds := []uint64{0, 1, 2}
	for _, seed := range testenv.Seeds(t, fixedSeeds...) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onAll(t, func(f fixture) {
				f.migrate(&User{}, &Pet{})
				f.ok(f.db.Create(&User{Email: "first"}))
				w := walk{fixture: f, Rand: rand.New(rand.NewPCG(seed, 1))}
				for range 150 {
					w.step()
				}
				if slices.Contains(fixedSeeds, seed) { // a random seed can miss these counts by chance
					require.Greater(f, w.succeeded, 50)
					require.Greater(f, w.failed, 10)
				}
			})
		})
	}
}

type walk struct {
	fixture
	*rand.Rand
	serial, succeeded, failed int
}

var errRollback = errors.New("roll back")

func (w *walk) snapshot() map[string]User {
	var all []User
	w.ok(w.db.Preload("Pets", func(db *gorm.DB) *gorm.DB { return db.Order("id") }).Find(&all))
	byEmail := map[string]User{}
	for _, u := range all {
		byEmail[u.Email] = u
	}
	return byEmail
}

// batch mixes new rows, rows that meet an email, and rows with keys of the caller's.
func (w *walk) batch(before map[string]User) (list []User) {
	emails := slices.Sorted(maps.Keys(before))
	for range 1 + w.IntN(3)*w.IntN(4) {
		w.serial++
		u := User{Email: fmt.Sprint("user", w.serial), Name: fmt.Sprint(w.serial), Pets: make([]Pet, w.IntN(3))}
		switch kind := w.IntN(8); {
		case kind == 0:
			u.ID = -int64(w.serial)
		case kind <= 2 && len(emails) > 0:
			i := w.IntN(len(emails))
			if u.Email = emails[i]; kind == 2 {
				u.ID = before[u.Email].ID
			}
			emails = slices.Delete(emails, i, i+1)
		}
		list = append(list, u)
	}
	return list
}

func (w *walk) step() {
	if w.IntN(12) == 0 { // a writer without the plugin takes the next key
		w.serial++
		w.ok(w.db.Exec("INSERT INTO users (id, email, name) SELECT max_id + 1, ?, '' FROM idgen_segments WHERE biz_type = 'user' AND max_id + 1 NOT IN (SELECT id FROM users)", fmt.Sprint("foreign", w.serial)))
	}
	before := w.snapshot()
	list := w.batch(before)
	given := slices.Clone(list)
	form, create := w.form(list)

	var err error
	rolledBack := false
	switch w.IntN(4) {
	case 0:
		rolledBack = w.IntN(2) == 0
		_ = w.db.Transaction(func(tx *gorm.DB) error {
			if err = create(tx); err != nil || rolledBack {
				return errRollback
			}
			return nil
		})
	case 1:
		err = create(w.db.Session(&gorm.Session{SkipDefaultTransaction: true}))
	default:
		err = create(w.db)
	}

	after := w.snapshot()
	touched := map[string]bool{}
	for i, u := range list {
		touched[u.Email] = true
		stored, exists := after[u.Email]
		switch {
		case given[i].ID != 0:
			require.Equal(w, given[i].ID, u.ID, form)
		case err != nil && form != "batches": // earlier batches keep their keys, as in plain GORM
			require.Zero(w, u.ID, form)
		case err == nil && !rolledBack:
			require.True(w, exists, form)
			require.Equal(w, stored.ID, u.ID, form)
			if form != "maps" {
				require.Subset(w, stored.Pets, u.Pets, form)
			}
		}
	}
	for email, old := range before {
		if require.Equal(w, old.ID, after[email].ID, form); !touched[email] || rolledBack {
			require.Equal(w, old, after[email], form)
		}
		require.Subset(w, after[email].Pets, old.Pets, form)
	}
	if err == nil {
		w.succeeded++
	} else {
		w.failed++
	}
}

func (w *walk) form(list []User) (string, func(*gorm.DB) error) {
	upserts := w.upserts()
	name := slices.Sorted(maps.Keys(upserts))[w.IntN(len(upserts))]
	switch w.IntN(7) {
	case 0:
		return "Create", func(db *gorm.DB) error { return db.Create(&list).Error }
	case 1:
		return "batches", func(db *gorm.DB) error { return db.CreateInBatches(list, 2).Error }
	case 2:
		return "Save", func(db *gorm.DB) error { return db.Save(&list).Error }
	case 3:
		return "maps", func(db *gorm.DB) error {
			var rows []map[string]any
			for _, u := range list {
				rows = append(rows, map[string]any{"ID": u.ID, "email": u.Email, "name": u.Name})
			}
			err := db.Model(&User{}).Clauses(upserts[name][0]).Create(&rows).Error
			for i, row := range rows {
				list[i].ID, _ = row["ID"].(int64)
			}
			return err
		}
	}
	return name, func(db *gorm.DB) error { return db.Clauses(upserts[name]...).Create(&list).Error }
}

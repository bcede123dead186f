package gapless_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

// A Voucher has no unique index on its number, so only idgen can prevent a duplicate.
type Voucher struct {
	ID     int64 `gorm:"primaryKey;autoIncrement:false" idgen:"segment"`
	Number int64 `idgen:"gapless,prefix=voucher"`
	Note   string
}

type Sale struct {
	ID      int64 `gorm:"primaryKey;autoIncrement:false" idgen:"segment"`
	Failure error `gorm:"-"`
	Bill    *Bill
	Slip    *Slip
	Issues  []Issue
}

func (s *Sale) AfterCreate(*gorm.DB) error { return s.Failure }

type Bill struct {
	ID     int64 `gorm:"primaryKey;autoIncrement:false" idgen:"segment"`
	SaleID int64
	Number string `gorm:"size:20;unique" idgen:"gapless,prefix=bill,format=B-%d"`
}

// A Slip has a primary key that SQLite reissues after a rollback.
type Slip struct {
	ID     int64
	SaleID int64
	Number int64 `idgen:"gapless,prefix=slip"`
}

// An Issue has a primary key that is reissued with its number.
type Issue struct {
	Code   string `gorm:"size:20;primaryKey" idgen:"gapless,prefix=issue,format=I-%d"`
	SaleID *int64
	Title  string `gorm:"size:20"`
}

func (f fixture) migrateSales() { f.migrate(&Sale{}, &Bill{}, &Slip{}, &Issue{}) }

func TestRetriedStructGetsTheNextNumber(t *testing.T) {
	t.Parallel()
	rollbacks := map[string]func(fixture, func(*gorm.DB) *gorm.DB){
		"transaction": fixture.rollBack,
		"savepoint": func(f fixture, work func(*gorm.DB) *gorm.DB) {
			require.NoError(f, f.db.Transaction(func(tx *gorm.DB) error {
				f.db = tx
				f.ok(tx.Create(&Slip{SaleID: 1}))
				f.rollBack(work)
				return nil
			}))
		},
		"cancellation": func(f fixture, work func(*gorm.DB) *gorm.DB) {
			ctx, cancel := context.WithCancel(f.Context())
			require.Error(f, f.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
				defer cancel()
				return work(tx).Error
			}))
		},
	}
	writes := map[string]func(*gorm.DB, any) *gorm.DB{"Create": (*gorm.DB).Create, "Save": (*gorm.DB).Save}
	for rollbackName, rollBack := range rollbacks {
		for writeName, write := range writes {
			t.Run(rollbackName+"/"+writeName, func(t *testing.T) {
				onAll(t, func(f fixture) {
					f = f.process(gorm.Config{DisableForeignKeyConstraintWhenMigrating: true, PrepareStmt: writeName == "Save"})
					f.migrateSales()
					f.migrate(&Voucher{})
					voucher, issue := Voucher{Note: "retried"}, Issue{Title: "retried"}
					rollBack(f, func(tx *gorm.DB) *gorm.DB {
						f.ok(write(tx, &voucher))
						return write(tx, &issue)
					})
					competitor, id := f.process(), voucher.ID
					f.ok(competitor.db.Create(&Issue{Title: "competitor"}))
					f.ok(competitor.db.Create(&Voucher{ID: -1, Note: "competitor"}))

					f.ok(write(f.db, &voucher))
					f.ok(write(f.db, &issue))
					if f.Kind == testenv.SQLite { // where the rollback has freed the segment key too
						id++
					}
					require.Equal(f, Voucher{id, 2, "retried"}, voucher)
					require.Equal(f, "I-2", issue.Code)
					require.Equal(f, []string{"1", "2"}, f.pluck("vouchers", "number"))
					require.Equal(f, []string{"competitor", "retried"}, f.pluck("issues", "title"))

					f.ok(f.db.Save(&issue))
					f.ok(f.db.Save([]*Voucher{&voucher}))
					require.Equal(f, []string{"I-1", "I-2"}, f.pluck("issues", "code"), "a committed number is kept")
					require.Equal(f, []string{"1", "2"}, f.pluck("vouchers", "number"))
				})
			})
		}
	}
}

func TestRetryAfterARejectedCommit(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.Postgres}, func(f fixture) {
		f.migrateSales()
		issue := Issue{}
		require.Error(f, f.db.Transaction(func(tx *gorm.DB) error {
			f.ok(tx.Create(&issue))
			tx.Exec("SELECT 1/0")
			return nil
		}))
		f.ok(f.db.Create(&Issue{}))
		f.ok(f.db.Create(&issue))
		require.Equal(f, "I-2", issue.Code)
	})
}

func TestRetryAfterACommitWithUnknownOutcome(t *testing.T) {
	t.Parallel()
	for _, isCommitted := range []bool{false, true} {
		on(t, testenv.Servers, func(f fixture) {
			f.migrate(&Voucher{})
			proxy, voucher := testenv.StartProxy(f, f.Addr), Voucher{}
			proxied := newFixture(f.T, f.At(proxy.Addr))
			require.Error(f, proxied.db.Transaction(func(tx *gorm.DB) error {
				f.ok(tx.Create(&voucher))
				proxy.Filter(func(isRequest bool, _ []byte) bool { return isRequest && isCommitted })
				return nil
			}))
			proxy.Filter(nil)
			f.ok(f.db.Create(&Voucher{}))
			f.ok(proxied.db.Save([]*Voucher{&voucher}))
			require.Equal(f, isCommitted, voucher.Number == 1)
			require.Equal(f, []string{"1", "2"}, f.pluck("vouchers", "number"))
		})
	}
}

func TestRetriedChildrenStayWithTheirParents(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrateSales()
		newSale := func(failure error) *Sale {
			return &Sale{Failure: failure, Bill: &Bill{}, Slip: &Slip{}, Issues: make([]Issue, 2)}
		}
		rolledBack, failed, competitor := newSale(nil), newSale(errRollback), newSale(nil)
		f.rollBack(func(tx *gorm.DB) *gorm.DB { return tx.Create(rolledBack) })
		require.ErrorIs(f, f.db.Create(failed).Error, errRollback)
		failed.Failure = nil
		expected := []*Sale{competitor, rolledBack, failed}
		for _, sale := range expected {
			f.ok(f.db.Create(sale))
		}
		for _, sale := range expected {
			var stored Sale
			f.ok(f.db.Preload(clause.Associations).Take(&stored, sale.ID))
			require.Equal(f, *sale, stored)
		}
		require.Equal(f, []string{"B-1", "B-2", "B-3"}, f.pluck("bills", "number"))
		require.Equal(f, []string{"1", "2", "3"}, f.pluck("slips", "number"))
	})
}

func TestRetriedBatchesGetNewNumbers(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Voucher{})
		rows := []Voucher{{}, {}, {ID: -1}, {ID: -1}}
		require.Error(f, f.db.CreateInBatches(rows, 2).Error)
		f.ok(f.db.Create(&Voucher{}))
		rows[3].ID = -2
		f.ok(f.db.CreateInBatches(rows, 2))
		require.Equal(f, []string{"1", "2", "3", "4", "5"}, f.pluck("vouchers", "number"))
	})
}

func TestCopyOfARolledBackNumberIsRefused(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrateSales()
		for _, table := range []string{"vouchers_0", "vouchers_1"} {
			require.NoError(f, f.db.Table(table).AutoMigrate(&Voucher{}))
		}
		voucher, row := Voucher{}, map[string]any{"note": "map"}
		sale := Sale{Bill: &Bill{}, Issues: make([]Issue, 1)}
		f.rollBack(func(tx *gorm.DB) *gorm.DB {
			f.ok(tx.Table("vouchers_0").Create(&voucher))
			f.ok(tx.Model(&Voucher{}).Table("vouchers_0").Create(row))
			return tx.Create(&sale)
		})
		competitor := Sale{Bill: &Bill{}, Issues: make([]Issue, 1)}
		f.ok(f.db.Create(&competitor))
		require.NoError(f, f.db.Transaction(func(tx *gorm.DB) error {
			if f.Kind == testenv.MySQL {
				f.ok(tx.Table("vouchers_1").Find(&[]Voucher{})) // the snapshot is older than the competitor's rows
			}
			f.ok(f.db.Table("vouchers_1").Create(make([]Voucher, 2)))
			require.ErrorIs(f, tx.Table("vouchers_0").Create(new(voucher)).Error, gorm.ErrDuplicatedKey)
			return nil
		}))
		for name, result := range map[string]*gorm.DB{
			"map":            f.db.Model(&Voucher{}).Table("vouchers_0").Create(row),
			"Save":           f.db.Table("vouchers_1").Save(new(voucher)),
			"one statement":  f.db.Table("vouchers_1").Create([]Voucher{{Number: 9}, {Number: 9}}),
			"has one":        f.db.Create(&Sale{Bill: new(*sale.Bill)}),
			"reissued key":   f.db.Create(&Sale{Issues: []Issue{sale.Issues[0]}}),
			"full save":      f.db.Session(&gorm.Session{FullSaveAssociations: true}).Create(&Sale{Issues: []Issue{sale.Issues[0]}}),
			"unique, upsert": f.db.Save([]Bill{*sale.Bill}),
		} {
			require.ErrorIs(f, result.Error, gorm.ErrDuplicatedKey, name)
		}
		var stored Sale
		f.ok(f.db.Preload(clause.Associations).Take(&stored, competitor.ID))
		require.Equal(f, competitor, stored)
	})
}

func TestRolledBackStructChangesNoOtherRow(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrateSales()
		var issue Issue
		f.rollBack(func(tx *gorm.DB) *gorm.DB { return tx.Create(&issue) })
		f.ok(f.db.Create(&Issue{Title: "competitor"}))
		require.ErrorContains(f, f.db.Model(&issue).Update("title", "changed").Error, "was rolled back")
		require.ErrorContains(f, f.db.Delete(&issue).Error, "was rolled back")
		require.Equal(f, []string{"competitor"}, f.pluck("issues", "title"))

		f.ok(f.db.Take(&issue))
		issue.Title = "loaded"
		f.ok(f.db.Save(&issue))
		require.Equal(f, []string{"loaded"}, f.pluck("issues", "title"))
	})
}

func TestCommittedRowsCanBeMovedAndRestored(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrateSales()
		first, second := Sale{Slip: &Slip{}, Bill: &Bill{}, Issues: make([]Issue, 1)}, Sale{}
		f.rollBack(func(tx *gorm.DB) *gorm.DB { return tx.Create(&first) })
		f.ok(f.db.Create(&first))
		second.Slip = first.Slip
		f.ok(f.db.Create(&second))
		var loaded Issue
		f.ok(f.db.Take(&loaded))
		require.NoError(f, f.db.Model(&second).Association("Issues").Append(&loaded))
		f.ok(f.db.Take(&Issue{}, "sale_id = ?", second.ID))
		f.ok(f.db.Take(&Slip{}, "sale_id = ?", second.ID))

		require.NoError(f, f.db.Table("bills_2027").AutoMigrate(&Bill{}))
		f.ok(f.db.Table("bills_2027").Create(first.Bill))
		f.ok(f.db.Delete(first.Bill))
		f.ok(f.db.Create(first.Bill))
		require.Equal(f, []string{"B-1"}, f.pluck("bills", "number"))
	})
}

func TestImportsWorkInAnyOrderAndTwice(t *testing.T) {
	t.Parallel()
	byNumber := []clause.Column{{Name: "tenant_id"}, {Name: "number"}}
	onAll(t, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		for _, conflict := range []clause.OnConflict{
			{DoNothing: true}, {DoNothing: true},
			{Columns: byNumber, DoUpdates: clause.AssignmentColumns([]string{"note"})},
			{Columns: []clause.Column{{Name: "ref"}}, UpdateAll: true},
		} {
			for _, n := range []int{3, 1, 2} {
				row := withRef(1, number(n))
				row.Number = number(n)
				f.ok(f.db.Clauses(conflict).Create(&row))
			}
		}
		require.Equal(f, number(4), f.next(invoice(1)))
		require.Equal(f, 4, f.requireOneToN())
	})
}

func TestStoredRowOfAnEarlierPeriodRaisesNoCounter(t *testing.T) {
	t.Parallel()
	type Statement struct {
		ID        int64
		Number    int64 `idgen:"gapless,prefix=statement,reset=year"`
		CreatedAt time.Time
	}
	type Payment struct {
		ID          int64
		StatementID int64
		Statement   Statement
	}
	onAll(t, func(f fixture) {
		now := in2026
		f = f.process(gorm.Config{NowFunc: func() time.Time { return now }})
		f.migrate(&Statement{}, &Payment{})
		f.ok(f.db.Create([]Statement{{Number: 500}, {Number: 3}}))
		now = in2027
		var old, first, second Statement
		f.ok(f.db.Create(&first))
		f.ok(f.db.First(&old))
		f.ok(f.db.Create(&Payment{Statement: old}))
		f.ok(f.db.Save([]Statement{old}))
		f.ok(f.db.Create(&Statement{Number: 400, CreatedAt: in2026}))
		f.ok(f.db.Create(&second))
		require.Equal(f, []int64{1, 2}, []int64{first.Number, second.Number})

		f.ok(f.db.Create(&Statement{Number: 4}))
		f.ok(f.db.Create(&Statement{Number: 3}))
		require.ErrorIs(f, f.db.Create(&Statement{Number: 3}).Error, gorm.ErrDuplicatedKey)
	})
}

func TestEndedTransactionsRetainNoStruct(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.SQLite}, func(f fixture) {
		f.migrate(&Voucher{})
		for _, outcome := range []error{nil, errRollback} {
			var reference weak.Pointer[Voucher]
			require.Equal(f, outcome, f.db.Transaction(func(tx *gorm.DB) error {
				row := new(Voucher)
				reference = weak.Make(row)
				f.ok(tx.Create(row))
				return outcome
			}))
			testenv.WaitUntil(f, "the struct is collected", func() error {
				runtime.GC()
				if reference.Value() != nil {
					return errors.New("it is still referenced")
				}
				return nil
			})
		}
	})
}

func TestStructThatWasOverwrittenWithAStoredRowIsNotRenumbered(t *testing.T) {
	type Seat struct {
		Number int64 `gorm:"primaryKey;autoIncrement:false" idgen:"gapless,prefix=seat"`
		Holder string
	}
	onAll(t, func(f fixture) {
		f.migrateSales()
		f.migrate(&Seat{})
		issue, seat := &Issue{}, Seat{}
		f.rollBack(func(tx *gorm.DB) *gorm.DB {
			f.ok(tx.Create(&seat))
			return tx.Create(issue)
		})
		storedIssue, storedSeat := Issue{}, Seat{Holder: "stored"}
		f.ok(f.db.Create(&storedIssue))
		f.ok(f.db.Create(&storedSeat))
		*issue, seat = storedIssue, storedSeat
		issue.Title = "changed"
		f.ok(f.db.Save(issue))
		require.Equal(f, []string{"changed"}, f.pluck("issues", "title"))

		// An integer leaves no evidence of whether the struct was overwritten or edited for the retry.
		require.ErrorContains(f, f.db.Save(&seat).Error, "was rolled back")
		f.ok(f.db.First(&seat))
		f.ok(f.db.Save(&seat))
		require.Equal(f, []string{"stored"}, f.pluck("seats", "holder"))
	})
}

func TestRetryAfterAReloadAndThroughAPointerToAPointer(t *testing.T) {
	onAll(t, func(f fixture) {
		f.migrateSales()
		issue := &Issue{}
		f.rollBack(func(tx *gorm.DB) *gorm.DB {
			f.ok(tx.Save(&issue))
			return tx.First(issue)
		})
		f.ok(f.db.Create(&Issue{}))
		f.ok(f.db.Save(&issue))
		require.Equal(f, "I-2", issue.Code)
	})
}

type Contract struct {
	ID      int64
	Number  int64 `idgen:"gapless,prefix=contract"`
	Owner   string
	Clauses []ContractClause
	Failure error `gorm:"-"`
}

func (c *Contract) AfterCreate(*gorm.DB) error { return c.Failure }

type ContractClause struct {
	ID, ContractID int64
	Owner          string
}

func TestRetryRenewsReissuedRowIDs(t *testing.T) {
	for name, write := range map[string]func(*gorm.DB, any) *gorm.DB{"Create": (*gorm.DB).Create, "Save": (*gorm.DB).Save} {
		t.Run(name, func(t *testing.T) {
			on(t, []testenv.Kind{testenv.SQLite}, func(f fixture) {
				f.migrate(&Contract{}, &ContractClause{})
				newContract := func(owner string, failure error) *Contract {
					return &Contract{Owner: owner, Clauses: []ContractClause{{Owner: owner}}, Failure: failure}
				}
				rolledBack, failed := newContract("b", nil), newContract("c", errRollback)
				f.rollBack(func(tx *gorm.DB) *gorm.DB { return write(tx, rolledBack) })
				require.ErrorIs(f, write(f.db, failed).Error, errRollback)
				failed.Failure = nil
				for _, contract := range []*Contract{newContract("a", nil), rolledBack, failed} {
					f.ok(write(f.db, contract))
				}
				require.Equal(f, []string{"1aa", "2bb", "3cc"}, f.pluck("contracts c JOIN contract_clauses l ON l.contract_id = c.id", "number || c.owner || l.owner"))
			})
		})
	}
}

func TestImportDoesNotBlockAnotherScope(t *testing.T) {
	m := tagged[int64]("gapless,prefix=p,scope=Tenant")
	on(t, testenv.Servers, func(f fixture) {
		require.NoError(f, f.db.Table("entries").AutoMigrate(m.zero()))
		entries := f.db.Table("entries").Model(m.zero()).Session(&gorm.Session{})
		f.ok(entries.Create(map[string]any{"tenant": "a", "number": 5}))
		require.NoError(f, entries.Transaction(func(tx *gorm.DB) error {
			f.ok(tx.Create(map[string]any{"tenant": "a", "number": 4}))
			ctx, cancel := context.WithTimeout(f.Context(), 20*time.Second)
			defer cancel()
			return entries.WithContext(ctx).Create(map[string]any{"tenant": "b"}).Error
		}))
	})
}

func TestUpsertCannotMoveANumberOntoThatOfAnotherRow(t *testing.T) {
	type Note struct {
		ID     int64
		Tenant int64
		Number int64 `idgen:"gapless,prefix=note,scope=Tenant"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Note{})
		f.ok(f.db.Create([]Note{{ID: 1, Tenant: 1}, {ID: 2, Tenant: 2}}))
		require.ErrorIs(f, f.db.Save([]Note{{ID: 2, Tenant: 1}}).Error, gorm.ErrDuplicatedKey)
		moveTenant := clause.OnConflict{Columns: []clause.Column{{Name: "id"}}, DoUpdates: clause.AssignmentColumns([]string{"tenant"})}
		require.ErrorIs(f, f.db.Clauses(moveTenant).Create(&Note{2, 1, 1}).Error, gorm.ErrDuplicatedKey)
	})
}

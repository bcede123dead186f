package callbacks_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

const routedTableCount = 4

// BasketColumns are those of Basket, and of the unsharded model in the differential test.
type BasketColumns struct {
	ID        int64 `gorm:"primaryKey;autoIncrement:false" idgen:"segment,prefix=basket,step=1"`
	TenantID  int64
	Number    int64  `idgen:"gapless,prefix=basket,scope=TenantID"`
	Receipt   *int64 `idgen:"gapless,prefix=receipt,assign=manual"`
	Note      string
	DeletedAt gorm.DeletedAt
}

type Basket struct {
	BasketColumns
	Articles  []Article
	hookCount int
}

func (p Basket) ShardTableName() string {
	return fmt.Sprintf("baskets_%02d", p.ID%routedTableCount)
}

func (p *Basket) BeforeCreate(*gorm.DB) error {
	p.hookCount++
	return nil
}

type Article struct {
	ID       int64 `gorm:"primaryKey;autoIncrement:false" idgen:"segment,prefix=article,shard=BasketID,shards=4"`
	BasketID int64
	Code     *string `gorm:"size:20;unique"`
	Basket   *Basket
}

func (a *Article) ShardTableName() string { return fmt.Sprint("articles_", a.ID%routedTableCount) }

// Complaint is not sharded.
type Complaint struct {
	ID       int64
	BasketID int64
	Basket   *Basket
}

type routedFixture struct {
	*testing.T
	kind testenv.Kind
	db   *gorm.DB
}

func openRouted(t *testing.T, kind testenv.Kind) routedFixture {
	db := testenv.NewDatabase(t, kind).Open(t, gorm.Config{IgnoreRelationshipsWhenMigrating: true})
	plugin := idgen.New(segment.New(db), gapless.New(db))
	t.Cleanup(func() { require.NoError(t, plugin.Close()) })
	require.NoError(t, db.Use(plugin))
	require.NoError(t, db.AutoMigrate(&Basket{}, &Article{}, &Complaint{})) // the old tables, which must stay empty
	for i := range routedTableCount {
		require.NoError(t, db.Table(fmt.Sprintf("baskets_%02d", i)).AutoMigrate(&Basket{}))
		require.NoError(t, db.Table(fmt.Sprint("articles_", i)).AutoMigrate(&Article{}))
	}
	return routedFixture{t, kind, db}
}

func runRouted(t *testing.T, test func(routedFixture)) {
	t.Parallel()
	for _, kind := range testenv.All {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			f := openRouted(t, kind)
			test(f)
			for _, table := range []string{"baskets", "articles"} {
				var rowCount int64
				require.NoError(t, f.db.Table(table).Count(&rowCount).Error)
				require.Zero(t, rowCount, table)
			}
		})
	}
}

// listBaskets also checks that each row is in its own table.
func (f routedFixture) listBaskets() (all []BasketColumns) {
	f.Helper()
	for i := range int64(routedTableCount) {
		var rows []BasketColumns
		require.NoError(f, f.db.Table(fmt.Sprintf("baskets_%02d", i)).Unscoped().Find(&rows).Error)
		for _, row := range rows {
			require.Equal(f, i, row.ID%routedTableCount)
		}
		all = append(all, rows...)
	}
	slices.SortFunc(all, func(a, b BasketColumns) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

func TestCreateSendsEachRowToItsTable(t *testing.T) {
	runRouted(t, func(f routedFixture) {
		require.NoError(f, f.db.Table("baskets_02").Session(&gorm.Session{SkipHooks: true}).Create(map[string]any{"id": 10, "tenant_id": 0, "number": 5}).Error)
		baskets := make([]Basket, 9)
		for i := range baskets {
			baskets[i].Articles = make([]Article, 2)
		}
		result := f.db.Create(&baskets)
		require.NoError(f, result.Error)
		require.EqualValues(f, 9, result.RowsAffected)
		for i, basket := range baskets {
			require.Equal(f, BasketColumns{ID: int64(11 + i), Number: int64(6 + i)}, basket.BasketColumns)
			require.Equal(f, 1, basket.hookCount)
			loaded := Basket{BasketColumns: BasketColumns{ID: basket.ID}}
			table := func(db *gorm.DB) *gorm.DB { return db.Table(basket.Articles[0].ShardTableName()) }
			require.NoError(f, f.db.Preload("Articles", table).First(&loaded).Error)
			require.ElementsMatch(f, basket.Articles, loaded.Articles)
		}
		require.NoError(f, f.db.Model(&Basket{}).Create([]map[string]any{{"tenant_id": 1}, {"tenant_id": 1}}).Error)
		require.NoError(f, gorm.G[Basket](f.db).CreateInBatches(f.Context(), new(make([]Basket, 5)), 3))
		require.NoError(f, f.db.Create(&Complaint{Basket: &Basket{}}).Error)
		require.Len(f, f.listBaskets(), 1+9+2+5+1)
		statements := f.db.ToSQL(func(tx *gorm.DB) *gorm.DB { return tx.Create(new(make([]Basket, 2))) })
		require.Equal(f, 2, strings.Count(statements, "baskets_0"), statements)
	})
}

func TestFailureInOneTableStoresNothing(t *testing.T) {
	runRouted(t, func(f routedFixture) {
		require.NoError(f, f.db.Create(new(make([]Basket, 4))).Error)
		before := f.listBaskets()
		require.NoError(f, f.db.Exec("ALTER TABLE baskets_03 RENAME TO hidden").Error)
		require.NoError(f, f.db.Exec("DROP TABLE articles_3").Error)
		attempt := func(db *gorm.DB) error {
			baskets, stored := make([]Basket, 4), make([]Basket, 4)
			require.Error(f, db.Create(&baskets).Error)
			require.Zero(f, baskets[0].BasketColumns)
			require.Error(f, db.Create(&[]Article{{BasketID: 1}, {BasketID: 3}}).Error)
			for i := range stored {
				stored[i].BasketColumns = before[i]
			}
			require.Error(f, db.Delete(&stored).Error)
			return nil
		}
		require.NoError(f, errors.Join(attempt(f.db), attempt(f.db.Session(&gorm.Session{SkipDefaultTransaction: true})), f.db.Transaction(attempt)))
		require.NoError(f, f.db.Exec("ALTER TABLE hidden RENAME TO baskets_03").Error)
		require.Equal(f, before, f.listBaskets())
		require.Zero(f, f.db.Table("articles_1").Find(&[]Article{}).RowsAffected)
	})
}

func TestStatementsWithoutAKeyAreRefused(t *testing.T) {
	runRouted(t, func(f routedFixture) {
		db, basket := f.db, Basket{Articles: []Article{{}}}
		require.NoError(f, db.Create(&basket).Error)
		require.NoError(f, db.Create(&Complaint{BasketID: basket.ID}).Error)
		var count int64
		_, genericErr := gorm.G[Basket](db).Find(f.Context())
		for name, err := range map[string]error{
			"Find":               db.Find(&[]Basket{basket}).Error,
			"Find of keys":       db.Find(&[]Basket{}, []int64{1, 5}).Error,
			"SQL":                db.First(&Basket{}, "id = ?", 1).Error,
			"Or":                 db.Where("note = 'a'").Or("note = 'b'").First(&Basket{}, 1).Error,
			"Count":              db.Model(&basket).Count(&count).Error,
			"Scan":               db.Model(&Basket{}).Select("COUNT(*)").Scan(&count).Error,
			"Row":                db.Model(&Basket{}).Select("COUNT(*)").Row().Scan(&count),
			"generic":            genericErr,
			"Update":             db.Model(&Basket{}).Where("id = 1").Update("note", "a").Error,
			"Delete":             db.Where("id = 1").Delete(&Basket{}).Error,
			"Delete of some":     db.Delete(&[]Basket{basket, {}}).Error,
			"Preload":            db.Preload("Articles").First(&Basket{}, basket.ID).Error,
			"Preload of parents": db.Preload("Basket").Find(&[]Complaint{}).Error,
			"Association":        db.Model(&basket).Association("Articles").Find(&[]Article{}),
			"Association.Clear":  db.Model(new(basket)).Association("Articles").Clear(),
			"Delete of children": db.Select("Articles").Delete(&basket).Error,
			"Joins":              db.Joins("Basket").Find(&[]Complaint{}).Error,
			"omitted key":        db.Omit("ID").Create(&Basket{}).Error,
		} {
			require.ErrorIs(f, err, idgen.ErrMissingShardKey, name)
		}
		require.Error(f, db.Where("basket_id IN (?)", db.Model(&Basket{}).Select("id")).Find(&[]Complaint{}).Error)
		for _, result := range []*gorm.DB{
			db.Model(new(basket)).Update("id", 2), db.Model(new(basket)).Select("*").Updates(Basket{}), db.Model(new(basket)).Updates(Complaint{ID: 8}),
			db.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "id"}}, DoUpdates: clause.Assignments(map[string]any{"id": 2})}).Create(new(basket)),
		} {
			require.ErrorContains(f, result.Error, "cannot be updated")
		}

		require.NoError(f, db.First(&Basket{}, basket.ID).Error)
		require.NoError(f, db.First(&Basket{}, fmt.Sprint(basket.ID)).Error)
		_, err := gorm.G[Article](db).Where(&Article{ID: basket.Articles[0].ID}).First(f.Context())
		require.NoError(f, err)
		require.EqualValues(f, 1, db.Raw("SELECT * FROM baskets_01").Find(&[]Basket{}).RowsAffected)
		require.Len(f, f.listBaskets(), 1)
	})
}

func TestUpsertThatCanConflictInAnotherTableIsRefused(t *testing.T) {
	runRouted(t, func(f routedFixture) {
		skip := clause.OnConflict{DoNothing: true}
		require.ErrorContains(f, f.db.Clauses(skip).Create(&Article{BasketID: 1, Code: new("a")}).Error, "holds for each table only")

		for i := range routedTableCount {
			require.NoError(f, f.db.Exec(fmt.Sprintf("DROP TABLE articles_%d", i)).Error)
			require.NoError(f, f.db.Exec(fmt.Sprintf("CREATE TABLE articles_%d (id bigint PRIMARY KEY, basket_id bigint, code varchar(20), UNIQUE (basket_id, code))", i)).Error)
		}
		db := testenv.Open(f.T, testenv.Database{Kind: f.kind}.Over(testenv.Pool(f.T, f.db)))
		plugin := idgen.New(segment.New(db))
		f.Cleanup(func() { require.NoError(f, plugin.Close()) })
		require.NoError(f, db.Use(plugin))
		first, second := []Article{{BasketID: 1, Code: new("a")}, {BasketID: 2, Code: new("a")}}, []Article{{BasketID: 1, Code: new("a")}, {BasketID: 2, Code: new("a")}}
		require.NoError(f, db.Clauses(skip).Create(&first).Error)
		require.NoError(f, db.Clauses(skip).Create(&second).Error)
		require.Equal(f, first, second)
	})
}

type namedShard struct {
	ID    int64 `gorm:"autoIncrement:false"`
	Other *int64
}

func (namedShard) TableName() string { return "notes" }

func (s namedShard) ShardTableName() string {
	switch s.ID {
	case 1:
		return "notes_1"
	case 2:
		return fmt.Sprint("notes_", len(fmt.Sprint(s.Other)))
	case 3:
		return fmt.Sprint("notes_", *s.Other)
	}
	return []string{"", "notes", "archive_1", "notes_1; --1", "other.notes_1"}[s.ID-4]
}

func TestInvalidShardTableNamesAreRefused(t *testing.T) {
	t.Parallel()
	db := openRouted(t, testenv.SQLite).db
	require.NoError(t, db.Table("notes_1").AutoMigrate(&namedShard{}))
	require.NoError(t, db.Create(&namedShard{ID: 1}).Error, "a model needs no tag")
	for id := int64(2); id <= 8; id++ {
		require.ErrorIs(t, db.Create(&namedShard{ID: id, Other: new(int64(1))}).Error, idgen.ErrMisconfigured, id)
	}
	require.NoError(t, db.Table("notes_1").Create(&namedShard{ID: 4}).Error, "Table wins")
}

// PlainBasket is Basket in one table.
type PlainBasket struct{ BasketColumns }

// applyRandomWrite returns the rows affected. rows are copies of stored rows, and new ones.
func applyRandomWrite[T any](db *gorm.DB, choice int, rows []T, note string) (int64, error) {
	switch choice {
	case 0:
		db = db.Create(&rows)
	case 1:
		return 0, db.Save(&rows).Error // MySQL counts an unchanged row as the driver's settings say
	case 2:
		return 0, db.Save(&rows[0]).Error
	case 3:
		db = db.Clauses(clause.OnConflict{DoNothing: true}).CreateInBatches(&rows, 3)
	case 4:
		db = db.Model(&rows).Update("note", note)
	case 5:
		db = db.Delete(&rows)
	case 6:
		db = db.Unscoped().Delete(&rows[0])
	default:
		return 0, idgen.AssignKeys(db, rows)
	}
	return db.RowsAffected, db.Error
}

func TestShardedModelBehavesAsAnUnshardedOne(t *testing.T) {
	runRouted(t, func(f routedFixture) {
		plain := openRouted(f.T, f.kind).db
		require.NoError(f, plain.AutoMigrate(&PlainBasket{}))
		for _, seed := range testenv.Seeds(f.T, 1) {
			random := rand.New(rand.NewPCG(seed, 0))
			for step := range 120 {
				stored, choice, note := f.listBaskets(), random.IntN(8), fmt.Sprint("note ", seed, "/", step)
				random.Shuffle(len(stored), func(i, j int) { stored[i], stored[j] = stored[j], stored[i] })
				var sharded []Basket
				var unsharded []PlainBasket
				for i := range 1 + random.IntN(6) {
					row := BasketColumns{TenantID: random.Int64N(3)}
					if i < len(stored) && (choice > 3 || random.IntN(3) == 0) {
						row = stored[i]
					} else if choice > 3 {
						break
					}
					row.Note = note
					sharded, unsharded = append(sharded, Basket{BasketColumns: row}), append(unsharded, PlainBasket{row})
				}
				if len(sharded) == 0 {
					continue
				}
				session := &gorm.Session{SkipDefaultTransaction: random.IntN(3) == 0, NowFunc: func() time.Time { return time.Unix(1_800_000_000, 0) }}
				expectedCount, expectedErr := applyRandomWrite(plain.Session(session), choice, unsharded, note)
				count, err := applyRandomWrite(f.db.Session(session), choice, sharded, note)
				require.Equal(f, expectedErr == nil, err == nil, "step %d, choice %d: %v, %v", step, choice, expectedErr, err)
				require.True(f, err != nil || expectedCount == count, "step %d, choice %d: %d, %d", step, choice, expectedCount, count)
				for i := range sharded {
					require.True(f, err != nil || reflect.DeepEqual(unsharded[i].BasketColumns, sharded[i].BasketColumns), "step %d, choice %d", step, choice)
				}
				var expected []BasketColumns
				require.NoError(f, plain.Table("plain_baskets").Unscoped().Order("id").Find(&expected).Error)
				require.ElementsMatch(f, expected, f.listBaskets(), "step %d, choice %d", step, choice)
			}
		}
		require.Greater(f, len(f.listBaskets()), 20)
	})
}

func TestKeyWithLeadingZerosIsDecimal(t *testing.T) {
	runRouted(t, func(f routedFixture) {
		require.NoError(f, f.db.Model(&Basket{}).Create(map[string]any{"id": "010", "tenant_id": 1}).Error)
		require.EqualValues(f, 10, f.listBaskets()[0].ID)
		require.NoError(f, f.db.First(&Basket{}, "010").Error)
	})
}

func TestReturningFillsTheRowsOfSeveralTables(t *testing.T) {
	t.Parallel()
	for _, kind := range []testenv.Kind{testenv.SQLite, testenv.Postgres} {
		db, baskets := openRouted(t, kind).db, make([]Basket, 3)
		require.NoError(t, db.Create(&baskets).Error)
		require.NoError(t, db.Model(&baskets).Clauses(clause.Returning{}).Update("note", gorm.Expr("'n' || number")).Error)
		require.Equal(t, []string{"n1", "n2", "n3"}, []string{baskets[0].Note, baskets[1].Note, baskets[2].Note})
	}
}

func TestRetryOnSQLiteKeepsChildrenWithTheirParent(t *testing.T) {
	t.Parallel()
	type Child struct {
		ID       int64 `gorm:"autoIncrement:false" idgen:"remote,shard=ParentID,shards=4"`
		ParentID int64
	}
	type Parent struct {
		ID       int64 `gorm:"autoIncrement:false" idgen:"segment"`
		Children []Child
	}
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	plugin := idgen.New(segment.New(db), segment.Config{Name: "remote"}.New(testenv.NewDatabase(t, testenv.SQLite).Open(t)))
	t.Cleanup(func() { require.NoError(t, plugin.Close()) })
	require.NoError(t, errors.Join(db.Use(plugin), db.AutoMigrate(&Parent{}, &Child{})))
	parent, tx := Parent{Children: []Child{{}}}, db.Begin()
	require.NoError(t, errors.Join(tx.Create(&parent).Error, tx.Rollback().Error, db.Create(&parent).Error))
	require.EqualValues(t, 2, parent.ID)
	require.EqualValues(t, 2, parent.Children[0].ID%4)
}

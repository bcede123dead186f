package callbacks_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
)

type Post struct {
	ID       int64 `idgen:"segment,start=1000"`
	AuthorID *int64
	Author   *User
	Cover    *Cover
	Comments []*Comment `gorm:"polymorphic:Subject"`
	Tags     []*Tag     `gorm:"many2many:post_tags"`
	Readers  []User     `gorm:"many2many:readings"`
}

type Cover struct {
	ID     string `gorm:"size:36" idgen:"uuid"`
	PostID int64
}

type Comment struct {
	ID          int64 `idgen:"redis,shard=SubjectID,shards=16"`
	SubjectID   int64
	SubjectType string
	Text        string
}

type Tag struct {
	ID   int64  `idgen:"snowflake"`
	Name string `gorm:"size:20;unique"`
}

type Reading struct {
	ID     int64 `gorm:"primaryKey" idgen:"ticket,start=1000"`
	PostID int64 `gorm:"uniqueIndex:once"`
	UserID int64 `gorm:"uniqueIndex:once"`
}

func (f fixture) migratePosts() {
	require.NoError(f, f.db.SetupJoinTable(&Post{}, "Readers", &Reading{}))
	f.migrate(&User{}, &Pet{}, &Post{}, &Cover{}, &Comment{}, &Tag{})
	require.NoError(f, idgen.Validate(f.db, &Post{}))
}

// requireStored reads a post back with all that belongs to it.
func (f fixture) requireStored(post Post) {
	f.Helper()
	byKey := func(db *gorm.DB) *gorm.DB { return db.Order("id") }
	var stored Post
	f.ok(f.db.Preload("Author").Preload("Cover").Preload("Comments", byKey).Preload("Tags").Preload("Readers").First(&stored, post.ID))
	require.Equal(f, post.Author, stored.Author)
	require.Equal(f, post.Cover, stored.Cover)
	require.ElementsMatch(f, post.Comments, stored.Comments)
	require.ElementsMatch(f, post.Tags, stored.Tags)
	require.ElementsMatch(f, post.Readers, stored.Readers)
	for _, comment := range stored.Comments {
		require.Equal(f, post.ID%16, comment.ID%16)
	}
}

func TestAssociations(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migratePosts()
		post := Post{Author: &User{Email: "author"}, Cover: &Cover{}, Comments: []*Comment{{}, {}}, Tags: []*Tag{{Name: "go"}}, Readers: users("a", "b")}
		f.ok(f.db.Create(&post))
		f.requireStored(post)
		f.requireOwnRows(append(post.Readers, *post.Author)...)

		require.NoError(f, f.db.Model(&post).Association("Comments").Append(&Comment{Text: "appended"}))
		require.NoError(f, f.db.Model(&post).Association("Tags").Append(&Tag{Name: "sql"}))
		require.NoError(f, f.db.Model(&post).Association("Readers").Append(&User{Email: "c"}))
		f.requireStored(post)

		post.Comments[0].Text, post.Comments = "edited", append(post.Comments, &Comment{})
		f.ok(f.db.Session(&gorm.Session{FullSaveAssociations: true}).Save(&post))
		f.requireStored(post)

		var readings []Reading
		f.ok(f.db.Find(&readings, "id >= ?", firstKey))
		require.Len(f, readings, 3)

		second := Post{Tags: []*Tag{{Name: "new"}, {Name: "go"}}}
		f.ok(f.db.Create(&second))
		require.Equal(f, post.Tags[0].ID, second.Tags[1].ID, "a tag that exists is linked, not invented")
		f.requireStored(second)
	})
}

func TestAutomaticJoinTableIsNeverFilled(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		type Label struct {
			ID int64 `idgen:"segment"`
		}
		type Box struct {
			ID     int64   `idgen:"segment"`
			Labels []Label `gorm:"many2many:box_labels;constraint:-"`
		}
		f.db.DisableForeignKeyConstraintWhenMigrating = true
		f.migrate(&Box{})
		f.ok(f.db.Omit("Labels.*").Create(&Box{Labels: []Label{{}}}))
		var links []int64
		f.ok(f.db.Table("box_labels").Pluck("label_id", &links))
		require.Equal(f, []int64{0}, links)
	})
}

func TestSameNewPointerTwiceIsOneRow(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migratePosts()
		author, tag, comment := &User{Email: "author"}, &Tag{Name: "go"}, &Comment{}
		posts := []Post{{Author: author, Tags: []*Tag{tag}, Comments: []*Comment{comment, comment}}, {Author: author, Tags: []*Tag{tag}}}
		f.ok(f.db.Create(&posts))
		require.Equal(f, []int64{1, 1, 1}, []int64{f.count("users"), f.count("tags"), f.count("comments")})
		posts[0].Comments = posts[0].Comments[:1]
		f.requireStored(posts[0])
		f.requireStored(posts[1])
	})
}

func TestDependentKeysSeeHooksAndBelongsTo(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&User{}, &Invoice{})
		for _, email := range []string{"a", "b", "c"} {
			invoice := Invoice{User: User{Email: email}}
			f.ok(f.db.Create(&invoice))
			require.Equal(f, invoice.User.ID%7, invoice.ID%7)
			require.Equal(f, "2ed6657d-e927-568b-95e1-2665a8aea6a2", invoice.Site)
		}
	})
}

type Invoice struct {
	ID     int64 `idgen:"segment,shard=UserID,shards=7"`
	UserID int64
	User   User
	Site   string `idgen:"uuid,version=5,from=Host,namespace=dns"`
	Host   string
}

func (i *Invoice) BeforeCreate(*gorm.DB) error {
	i.Host = "www.example.com"
	return nil
}

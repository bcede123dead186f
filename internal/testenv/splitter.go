package testenv

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"regexp"
	"sync/atomic"
)

// Splitter is a proxy that sends each plain SELECT to a replica and all else to the primary, as
// ProxySQL and Pgpool-II can. It serves accounts without a password, and on PostgreSQL it
// understands only the simple protocol.
type Splitter struct {
	Addr string
	// Statements counts the commands that clients have sent.
	Statements atomic.Int64

	primary, replica string
	protocol         protocol
}

// A protocol is as much of a wire protocol as routing needs.
type protocol struct {
	// logIn passes the client's login to both servers, and consumes the replica's answer.
	logIn func(client, primary, replica net.Conn) error
	read  func(io.Reader) ([]byte, error)
	// A query is a message that has the byte queryType at typeAt, and its text from byte 5 on.
	typeAt    int
	queryType byte
}

var (
	selects = regexp.MustCompile(`^(?i)\s*SELECT\b`)
	locks   = regexp.MustCompile(`(?i)\bFOR UPDATE\b`)
)

// StartSplitter forwards until the end of the test.
func StartSplitter(t T, primary, replica *SQL) *Splitter {
	s := &Splitter{primary: primary.Addr, replica: replica.Addr, protocol: protocol{logInToMySQL, readMySQL, 4, 3}}
	if primary.Kind == Postgres {
		s.protocol = protocol{logInToPostgres, readPostgres, 0, 'Q'}
	}
	s.Addr = listen(t, s.serve)
	return s
}

func (s *Splitter) serve(client net.Conn) {
	defer func() { _ = client.Close() }()
	var servers []net.Conn
	for _, addr := range []string{s.primary, s.replica} {
		server, err := net.Dial("tcp", addr)
		if err != nil {
			return
		}
		defer func() { _ = server.Close() }()
		servers = append(servers, server)
	}
	primary, replica := servers[0], servers[1]
	relay := func(server net.Conn) {
		_, _ = io.Copy(client, server)
		_ = client.Close()
	}
	go relay(primary)
	err := s.protocol.logIn(client, primary, replica)
	go relay(replica)
	for err == nil {
		var message []byte
		if message, err = s.protocol.read(client); err != nil {
			return
		}
		s.Statements.Add(1)
		isQuery := len(message) > 5 && message[s.protocol.typeAt] == s.protocol.queryType
		if isQuery && selects.Match(message[5:]) && !locks.Match(message) {
			_, err = replica.Write(message)
		} else {
			_, err = primary.Write(message)
		}
	}
}

// readMessage reads a header, and then as many bytes as the header announces.
func readMessage(r io.Reader, headerSize int, bodySize func(header []byte) uint32) ([]byte, error) {
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(r, header); err != nil {
		return nil, err
	}
	message := bytes.NewBuffer(header)
	_, err := io.CopyN(message, r, int64(bodySize(header)))
	return message.Bytes(), err
}

func readMySQL(r io.Reader) ([]byte, error) {
	return readMessage(r, 4, func(header []byte) uint32 { return binary.LittleEndian.Uint32(header) & 0xffffff })
}

func readPostgres(r io.Reader) ([]byte, error) {
	return readMessage(r, 5, func(header []byte) uint32 { return binary.BigEndian.Uint32(header[1:]) - 4 })
}

func logInToMySQL(client, primary, replica net.Conn) error {
	_, greetingErr := readMySQL(replica)
	login, err := readMySQL(client)
	if err = errors.Join(greetingErr, err); err != nil {
		return err
	}
	if _, err = io.MultiWriter(primary, replica).Write(login); err == nil {
		_, err = readMySQL(replica)
	}
	return err
}

func logInToPostgres(client, primary, replica net.Conn) error {
	login, err := readMessage(client, 4, func(header []byte) uint32 { return binary.BigEndian.Uint32(header) - 4 })
	if err == nil {
		_, err = io.MultiWriter(primary, replica).Write(login)
	}
	const readyForQuery = 'Z'
	for reply := []byte{0}; err == nil && reply[0] != readyForQuery; {
		reply, err = readPostgres(replica)
	}
	return err
}

"""A reactor whose connections are in memory, with the test as every peer."""

from twisted.internet.error import ConnectionDone
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport
from twisted.python.failure import Failure


class Peer(StringTransport):
    """The far end of one attempt to connect."""

    def __init__(self, reactor, address, factory):
        super().__init__()
        self.address = address
        self.gone = False
        self._reactor = reactor
        self._factory = factory

    def accept(self):
        self._protocol = self._factory.buildProtocol(None)
        self._protocol.makeConnection(self)
        return self

    def refuse(self, error):
        self.gone = True
        self._factory.clientConnectionFailed(self, Failure(error))

    def stopConnecting(self):
        self.refuse(ConnectionDone())

    def send(self, data):
        self._protocol.dataReceived(data)

    def hang_up(self):
        if not self.gone:
            self.gone = True
            self._protocol.connectionLost(Failure(ConnectionDone()))
            self._factory.clientConnectionLost(self, None)

    def loseConnection(self):
        self._reactor.callLater(0, self.hang_up)


class Network(Clock):
    def __init__(self):
        super().__init__()
        self.peers = []

    def connectTCP(self, host, port, factory, timeout, bindAddress):
        self.peers.append(Peer(self, host, factory))
        return self.peers[-1]

    def open_sockets(self):
        self.advance(0)
        return [peer.address for peer in self.peers if not peer.gone]

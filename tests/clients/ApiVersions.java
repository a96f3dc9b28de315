import java.io.DataInputStream;
import java.io.FileInputStream;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.Arrays;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.TrustManagerFactory;

/** Asks each broker for its API versions through Java's TLS. Usage: java ApiVersions.java CA_FILE NAME... */
public final class ApiVersions {
    /** The size, API key 18 in version 0, correlation id 7, and no client id. */
    private static final byte[] REQUEST = {0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 7, -1, -1};

    public static void main(String[] arguments) throws Exception {
        var context = trusting(arguments[0]);
        for (var name : Arrays.copyOfRange(arguments, 1, arguments.length)) {
            try (var socket = (SSLSocket) context.getSocketFactory().createSocket(name, 443)) {
                var parameters = socket.getSSLParameters();
                parameters.setEndpointIdentificationAlgorithm("HTTPS");
                socket.setSSLParameters(parameters);
                socket.getOutputStream().write(REQUEST);
                var reply = new DataInputStream(socket.getInputStream());
                reply.readInt();
                System.out.printf("%s: correlation %d, error %d%n", name, reply.readInt(), reply.readShort());
            }
        }
    }

    private static SSLContext trusting(String file) throws Exception {
        var store = KeyStore.getInstance(KeyStore.getDefaultType());
        store.load(null, null);
        try (var pem = new FileInputStream(file)) {
            for (var certificate : CertificateFactory.getInstance("X.509").generateCertificates(pem)) {
                store.setCertificateEntry("ca" + store.size(), certificate);
            }
        }
        var managers = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        managers.init(store);
        var context = SSLContext.getInstance("TLS");
        context.init(null, managers.getTrustManagers(), null);
        return context;
    }
}

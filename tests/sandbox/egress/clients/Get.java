import java.io.FileInputStream;
import java.net.URI;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/** Get URL: print a page. SSL_CERT_FILE names the authority. */
public class Get {
    public static void main(String[] arguments) throws Exception {
        if (arguments[0].startsWith("https:")) {
            trust(System.getenv("SSL_CERT_FILE"));
        }
        URI.create(arguments[0]).toURL().openStream().transferTo(System.out);
        System.out.flush();
    }

    private static void trust(String file) throws Exception {
        var certificates = CertificateFactory.getInstance("X.509");
        var store = KeyStore.getInstance(KeyStore.getDefaultType());
        store.load(null, null);
        store.setCertificateEntry("test", certificates.generateCertificate(new FileInputStream(file)));
        var managers = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        managers.init(store);
        var context = SSLContext.getInstance("TLS");
        context.init(null, managers.getTrustManagers(), null);
        SSLContext.setDefault(context);
    }
}

<View>
  <Header value="To click instead of drawing, turn on Auto-Annotation below the image and choose the purple tool. Choose a class, click an object, and accept its mask with the green tick. Alt+click takes a part away." style="font-size: 14px; line-height: 18px; font-weight: normal; margin: 0"/>
  <Labels name="label" toName="image">
    <Label value="polyp" hotkey="1" background="#4269d0"/>
    <Label value="lesion" hotkey="2" background="#efb118"/>
  </Labels>
  <Polygon strokeWidth="2" pointSize="small" opacity="0.2" name="mask" toName="image"/>
  <KeyPoint name="click" toName="image" smartOnly="true" strokeWidth="4"/>
  <Rectangle name="box" toName="image" smartOnly="true" canRotate="false"/>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
</View>
